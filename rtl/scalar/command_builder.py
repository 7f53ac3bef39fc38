"""Turns the operand registers into an engine's command, and checks them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.commands import (
    ADDRESSES,
    COUNTS,
    DST_STRIDES,
    K_BITS,
    SCALARS,
    SRC_STRIDES,
    Command,
    Operand,
    Queue,
)
from tpugen.arch.faults import Cause
from tpugen.arch.formats import DTYPES
from tpugen.arch.ici import NEIGHBOUR, REMOTE_FIELDS
from tpugen.arch.sparse import ROLES
from tpugen.arch.vector import BUNDLE_BYTES, EXTENT_BITS
from tpugen.rtl.common.logic import any_of, assign, delayed, select, wire
from tpugen.rtl.control import CopyBits, narrow_count, narrow_offset
from tpugen.rtl.dma.command import dma_command
from tpugen.rtl.ici.layouts import SEND_COMMAND
from tpugen.rtl.mxu.commands import drain_command, tiles_command
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.sparsecore.layouts import SPARSE_COMMAND, Verb
from tpugen.rtl.vpu.steps import vector_command

_VERBS = {"embed": Verb.LOOKUP, "embed.update": Verb.UPDATE, "embed.pin": Verb.PIN}
# For the address of each matrix: the stride of its lines, and that of a batch.
_STRIDES = {
    Operand.SRC: SRC_STRIDES[:2],
    Operand.DST: DST_STRIDES[:2],
    Operand.WEIGHTS: (Operand.WEIGHT_STRIDE, Operand.WEIGHT_STRIDE1),
}


def command_layouts(chip: Chip) -> dict[Queue, data.Layout]:
    """What each queue that has an engine hands to it."""
    g, mxus, ports = Geometry.of(chip), chip.mxus, chip.mxu_ports
    return {
        **{queue: dma_command(CopyBits.of(chip, queue)) for queue in (Queue.LOAD, Queue.STORE)},
        **dict.fromkeys((Queue.WEIGHTS, Queue.MATMUL), tiles_command(g, mxus, ports)),
        Queue.DRAIN: drain_command(g, mxus, ports),
        Queue.VECTOR: vector_command(g.bits),
        Queue.SPARSE: SPARSE_COMMAND,
        Queue.SEND: SEND_COMMAND,
    }


class Reach(NamedTuple):
    """Whom a send may name: one of ``cores``, on a chip of the ``pod`` or beyond a link."""

    pod: Any
    cores: int
    links: int


class _Address(NamedTuple):
    """The memory whose window holds it, and whether it is past them all. The rest comes later."""

    space: Value
    unmapped: Value
    late_space: Value
    offset: Value


class CommandBuilder:
    """Adds to ``m`` the logic that reads ``operands`` for the instruction in ``request``.

    ``payloads`` has each queue's command, and is valid a cycle after the operands are.
    """

    def __init__(
        self,
        m: Module,
        chip: Chip,
        operands: Mapping[Operand, Value],
        request: Any,
        *,
        reach: Reach | None,
    ) -> None:
        self._m, self._g = m, Geometry.of(chip)
        self._mxus, self._ports = chip.mxus, chip.mxu_ports
        self._operands, self._request = operands, request
        self._source = self._locate("source", Operand.SRC, Operand.SRC_HI)
        self._destination = self._locate("destination", Operand.DST, Operand.DST_HI)
        self._batched = wire(m, "batched", operands[Operand.BATCH][1:].any())
        self._teams = self._count_teams()
        layouts = command_layouts(chip)
        self.payloads: dict[Queue, Any] = {
            Queue.LOAD: self._dma("load", layouts[Queue.LOAD]),
            Queue.STORE: self._dma("store", layouts[Queue.STORE]),
            Queue.WEIGHTS: self._tiles(layouts[Queue.WEIGHTS], Operand.WEIGHTS),
            Queue.MATMUL: self._tiles(layouts[Queue.MATMUL], Operand.SRC),
            Queue.DRAIN: self._drain(layouts[Queue.DRAIN]),
            Queue.VECTOR: self._vector(),
        }
        if chip.sparsecores:
            self.payloads[Queue.SPARSE] = self._sparse()
        if reach:
            self.payloads[Queue.SEND] = self._send()
            self._no_peer = wire(m, "no_peer", self._check_peer(reach))
        self._bad_loops = wire(
            m, "bad_loops", any_of(operands[o] == 0 for o in (Operand.LENGTH, *COUNTS))
        )
        self._bad_block = wire(m, "bad_block", self._check_block())

    @property
    def bank(self) -> Value:
        """The accumulator bank that a matmul or a drain uses."""
        first = exact_log2(self._g.bank_rows)
        return self._operands[Operand.ACC][first : first + exact_log2(ACCUMULATOR_BANKS)]

    def specialise(self, command: Command) -> list[Any]:
        """Statements that set what the opcode alone decides."""
        if command.queue is Queue.SEND:
            send = self.payloads[Queue.SEND]
            if command.sources:
                return []
            fill = {"zero": 1, "length": 1, "counts": Cat(Const(1, 32) for _ in COUNTS)}
            return [
                send.empty.eq(1),
                *assign(send.copy, **fill),
                *assign(send.copy.destination, space=Space.VMEM, offset=0),
            ]
        if command.destinations:
            return [self.payloads[command.queue].zero.eq(not command.sources)]
        if command.queue is Queue.MATMUL:
            return [self.payloads[Queue.WEIGHTS].line_per_k.eq(not command.transposed)]
        if command.queue is Queue.SPARSE:
            return [self.payloads[Queue.SPARSE].verb.eq(_VERBS[command.name])]
        return []

    def checks(self, command: Command, spaces: Collection[Space]) -> dict[Cause, Value]:
        """When a chip that has ``spaces`` refuses ``command``, the most urgent cause first."""
        g, operands, request = self._g, self._operands, self._request
        if not command.operands or command.queue is Queue.SPARSE:  # whose engine checks its own
            return {}
        destination = self._destination
        if command.queue is Queue.SEND:
            destination = destination._replace(unmapped=self._no_peer)
            if not command.destinations:
                return {Cause.ADDRESS_OUT_OF_RANGE: self._no_peer}
        if command.destinations:
            sides = [(destination, command.destinations), (self._source, command.sources)]
            return {
                Cause.BAD_EXTENT: self._bad_loops,
                Cause.ADDRESS_OUT_OF_RANGE: any_of(
                    unmapped | ~any_of(space == s for s in allowed if s in spaces)
                    for (space, unmapped, *_), allowed in sides
                    if allowed
                ),
            }
        if command.queue is Queue.VECTOR:
            m, n, most = operands[Operand.M], operands[Operand.N], 1 << EXTENT_BITS
            too_many = (m > most) | (n > most * g.size) | (operands[Operand.LANES] > g.size)
            return {
                Cause.BAD_EXTENT: (m == 0) | (n == 0) | too_many,
                Cause.MISALIGNED_ADDRESS: self._misaligned((Operand.ROUTINE,), BUNDLE_BYTES),
            }
        if command.queue is Queue.DRAIN:
            return {
                Cause.BAD_EXTENT: self._bad_block,
                Cause.MISALIGNED_ADDRESS: self._crooked(Operand.DST, 4 * g.size),
            }

        def misaligned(format: Any) -> Value:
            along_k = g.cell_bytes(format) * g.size
            weights = along_k if command.transposed else format.element_bytes * g.size
            return self._crooked(Operand.SRC, along_k) | self._crooked(Operand.WEIGHTS, weights)

        pairs = [
            (request.a_type == a.code) & (request.w_type == w.code)
            for a in DTYPES.values()
            for w in DTYPES.values()
            if a.format is w.format and a.format in g.rates
        ]
        k = operands[Operand.K]
        return {
            Cause.ILLEGAL_INSTRUCTION: ~any_of(pairs),
            Cause.BAD_EXTENT: self._bad_block | (k == 0) | k[K_BITS:].any(),
            Cause.MISALIGNED_ADDRESS: g.by_format(request.a_type, misaligned),
        }

    def _misaligned(self, operands: Sequence[Operand], alignment: int) -> Value:
        return any_of(self._operands[operand][: exact_log2(alignment)] for operand in operands)

    def _crooked(self, address: Operand, alignment: int) -> Value:
        """Whether some line of a matrix is misaligned."""
        stride, apart = _STRIDES[address]
        batch = self._batched & self._misaligned((apart,), alignment)
        return self._misaligned((address, stride), alignment) | batch

    def _count_teams(self) -> Value:
        """Their logarithm. A ``split`` makes as many as have room for the columns."""
        if self._ports == 1:
            return Const(0)
        n, batch = self._operands[Operand.N], self._operands[Operand.BATCH]
        splits, teams = self._operands[Operand.SPLIT].any() & ~self._batched, Const(0)
        for bit in range(1, self._ports.bit_length()):
            fits = n <= self._mxus * self._g.size >> bit
            teams = Mux(batch[bit] | splits & fits, bit, teams)
        return delayed(self._m, "teams", teams)

    def _check_block(self) -> Value:
        g, bits = self._g, exact_log2(self._g.bank_rows)
        acc, m, n = (self._operands[o] for o in (Operand.ACC, Operand.M, Operand.N))
        return (
            (m == 0)
            | m[bits + 1 :].any()
            | (acc[:bits] + m[: bits + 1] > g.bank_rows)
            | (acc >= ACCUMULATOR_BANKS * g.bank_rows)
            | (n == 0)
            | ~any_of(
                (self._operands[Operand.BATCH] == 1 << bit) & (n <= self._mxus * g.size >> bit)
                for bit in range(self._ports.bit_length())
            )
        )

    def _locate(self, name: str, low: Operand, high: Operand) -> _Address:
        m, address = self._m, Cat(self._operands[low], self._operands[high])
        space: Any = 0
        for candidate in list(Space)[1:]:
            above = address[exact_log2(candidate.base) : ADDRESS_BITS].any()
            space = Mux(above, candidate, space)
        late = delayed(m, f"{name}_space", space := wire(m, f"{name}_space", space))
        offset = (address[:ADDRESS_BITS] - select(late, [s.base for s in Space]))[:ADDRESS_BITS]
        return _Address(
            space, address[ADDRESS_BITS:].any(), late, wire(m, f"{name}_offset", offset)
        )

    def _dma(self, name: str, layout: data.Layout) -> Any:
        m, operands = self._m, self._operands
        command: Any = Signal(layout, name=f"{name}_copy")
        for side, address, strides in (
            (command.source, self._source, SRC_STRIDES),
            (command.destination, self._destination, DST_STRIDES),
        ):
            m.d.comb += assign(
                side,
                space=address.late_space,
                offset=narrow_offset(address.offset, len(side.offset)),
                strides=Cat(narrow_offset(operands[x], len(side.offset)) for x in strides),
            )
        length, *counts = (
            narrow_count(operands[x], len(command.length)) for x in (Operand.LENGTH, *COUNTS)
        )
        m.d.comb += assign(command, length=length, counts=Cat(counts), pc=self._request.pc)
        return command

    def _in_vmem(self, address: Operand) -> Value:
        """It wraps, so an address below VMEM is out of range."""
        return narrow_offset((self._operands[address] - Space.VMEM.base)[:32], self._g.bits.vmem)

    def _send(self) -> Any:
        command: Any = Signal(SEND_COMMAND, name="send_command")
        high = self._operands[Operand.DST_HI]
        self._m.d.comb += command.copy.eq(self._dma("send", command.copy.shape()))
        for name, (at, width) in REMOTE_FIELDS.items():
            self._m.d.comb += command.peer[name].eq(high[at : at + width])
        return command

    def _check_peer(self, reach: Reach) -> Value:
        peer, pod = self.payloads[Queue.SEND].peer, reach.pod
        used = sum((1 << width) - 1 << at for at, width in REMOTE_FIELDS.values())
        used |= (1 << ADDRESS_BITS - 32) - 1
        beyond_a_link = any_of(
            (peer.chip == NEIGHBOUR + link) & pod.links_plugged[link] for link in range(reach.links)
        )
        present = (peer.chip < pod.pod_chips) & (peer.chip < NEIGHBOUR) | beyond_a_link
        return (
            (self._operands[Operand.DST_HI] & ~used).any() | (peer.core >= reach.cores) | ~present
        )

    def _block(self, layout: data.Layout, address: Operand) -> Any:
        """The fields that all three of the matrix unit's commands have."""
        operands, (stride, apart) = self._operands, (self._operands[x] for x in _STRIDES[address])
        if address is Operand.WEIGHTS:
            apart = Mux(self._batched, apart, 0)
        else:
            apart = Mux(self._batched, apart, stride)
            stride = Mux(self._batched, stride, stride << self._teams)
        command: Any = Signal(layout, name=f"{address.name.lower()}_command")
        self._m.d.comb += assign(
            command,
            offset=self._in_vmem(address),
            stride=narrow_offset(stride[:32], self._g.bits.vmem),
            teams=self._teams,
            team_stride=apart,
            last_column=operands[Operand.N] - 1,
            accumulator=operands[Operand.ACC],
            pc=self._request.pc,
        )
        return command

    def _last_row(self) -> Value:
        """Among those of all teams."""
        return (self._operands[Operand.M] << Mux(self._batched, self._teams, 0)) - 1

    def _tiles(self, layout: data.Layout, address: Operand) -> Any:
        operands, request, of_weights = self._operands, self._request, address is Operand.WEIGHTS
        command = self._block(layout, address)
        dtype = request.w_type if of_weights else request.a_type
        k = operands[Operand.K][:K_BITS]
        depth = self._g.by_format(dtype, lambda f: k << exact_log2(f.element_bytes))
        self._m.d.comb += assign(
            command,
            dtype=dtype,
            last_byte=narrow_count((depth - 1)[: K_BITS + 1], self._g.bits.depth),
            last_line=operands[Operand.N] - 1 if of_weights else self._last_row(),
            accumulate=operands[Operand.ACCUMULATE].any(),
        )
        return command

    def _drain(self, layout: data.Layout) -> Any:
        command = self._block(layout, Operand.DST)
        self._m.d.comb += command.last_row.eq(self._last_row())
        return command

    def _vector(self) -> Any:
        m, operands, bits = self._m, self._operands, exact_log2(self._g.size)
        last_column = wire(m, "last_column", operands[Operand.N] - 1)
        last_lane = wire(m, "last_lane", (operands[Operand.LANES] - 1)[:bits])
        routine = (operands[Operand.ROUTINE] - Space.RMEM.base)[exact_log2(BUNDLE_BYTES) : 32]
        command: Any = Signal(vector_command(self._g.bits), name="vector_command")
        m.d.comb += assign(
            command,
            routine=narrow_count(routine, self._g.bits.routine),
            offsets=Cat(map(self._in_vmem, ADDRESSES)),
            scalars=Cat(operands[scalar] for scalar in SCALARS),
            last_row=operands[Operand.M] - 1,
            last_pass=last_column[bits:],
            last_lane=last_lane,
            final_lane=Mux(last_column[:bits] < last_lane, last_column[:bits], last_lane),
            pc=self._request.pc,
        )
        return command

    def _sparse(self) -> Any:
        command: Any = Signal(SPARSE_COMMAND, name="sparse_command")
        for name, role in ROLES.items():
            words = (self._operands[Operand[operand.upper()]] for operand in role.operands)
            self._m.d.comb += command[name].eq(Cat(words))
        self._m.d.comb += command.pc.eq(self._request.pc)
        return command
