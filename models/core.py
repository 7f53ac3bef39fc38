"""One TensorCore, for the length of one program."""

import weakref
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping
from math import prod

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import COMMANDS, INBOX_SEMAPHORES, Command, Operand, Queue
from tpugen.arch.errors import HazardError
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.formats import DTYPE_BY_CODE, DTYPES
from tpugen.arch.isa import operand_of
from tpugen.arch.packed import PACKED_BY_CODE
from tpugen.arch.widths import is_extended
from tpugen.models import dma
from tpugen.models.ici import Node
from tpugen.models.matrix_unit import MatrixUnit
from tpugen.models.memory import Access, Clock, Memory, Region
from tpugen.models.ordering import Ordering
from tpugen.models.scalar import Scalar
from tpugen.models.sparsecore import SparseCores
from tpugen.models.trap import Trap
from tpugen.models.vpu import Vpu

_DEFAULTS = {operand: operand.default for operand in Operand}


class Shared:
    """What the cores have in common during one program. CMEM starts unwritten."""

    def __init__(self, chip: Chip, hbm: Memory, hbm_limit: int, node: Node) -> None:
        self.hbm_limit, self.node = hbm_limit, node
        self.sparse = SparseCores(chip.sparse, hbm, hbm_limit) if chip.sparsecores else None
        self.memories = {Space.HBM: hbm}
        self.memories |= {Space.CMEM: Memory(Space.CMEM, chip.cmem)} if chip.cmem else {}
        signalling = chip.cores if Queue.SIGNAL in chip.queues else 0
        self.signals: list[list[Clock]] = [[{}] for _ in range(signalling)]


class Core:
    """Runs each command whole as it is issued, and checks that no other order could differ.

    Its memories start unwritten. ``counters`` has those counters that do not depend on timing.
    """

    def __init__(self, chip: Chip, index: int, shared: Shared, *, entry: int) -> None:
        self.index, self._chip, self._node = index, chip, shared.node
        self._chip_id = shared.node.registers.get("chip_id", 0)
        self.counters: Counter[str] = Counter()
        # For each semaphore, the instruction that is behind each of its counts.
        self.issuers: dict[int, array[int]] = defaultdict(lambda: array("I"))
        # Weakly, so that the core's memories go as soon as the core does.
        self.scalar = Scalar(
            weakref.proxy(self), entry=entry, imem_bytes=chip.imem, smem_bytes=chip.smem
        )
        self.memories = {
            space: shared.memories.get(space) or Memory(space, chip.capacity(space))
            for space in chip.spaces
        }
        self._limits = {space: chip.capacity(space) for space in Space}
        self._limits[Space.HBM] = shared.hbm_limit
        self._sparse = shared.sparse
        self._matrix_unit = MatrixUnit(chip, self.memories[Space.VMEM])
        self._vpu = Vpu(chip, self.memories)
        self._ordering = Ordering(shared.node.number, index, chip.queues, shared.signals)
        self.inboxes = self._ordering.inboxes
        self._operands = dict(_DEFAULTS)
        self._fetched: dict[int, int] = {}

    def boot(self, segments: Mapping[Space, tuple[int, int]]) -> None:
        """Copies each (address, length) to the start of its memory."""
        for space, (address, length) in segments.items():
            self._operands[Operand.SRC_HI], self._operands[Operand.SRC] = divmod(address, 1 << 32)
            self._operands |= {Operand.DST: space.base, Operand.LENGTH: length}
            self._issue(COMMANDS["load"], {})
        self._ordering.wait_for_all()
        # Nothing can race with the code yet, so one read serves for all of its fetches.
        text = Region(0, segments[Space.IMEM][1] // 4 * 4)
        words = self.memories[Space.IMEM].read(text, self._ordering.scalar).view("<u4")
        self._fetched = dict(zip(range(0, text.length, 4), words.tolist(), strict=True))

    @property
    def clock(self) -> Clock:
        """What the scalar unit knows to be over."""
        return self._ordering.scalar.clock

    def fetch(self, offset: int) -> int:
        if offset not in self._fetched:
            word = self.memories[Space.IMEM].read(Region(offset, 4), self._ordering.scalar)
            self._fetched[offset] = int.from_bytes(word.tobytes(), "little")
        return self._fetched[offset]

    def load(self, offset: int, count: int) -> bytes:
        loaded = self.memories[Space.SMEM].read(Region(offset, count), self._ordering.scalar)
        return loaded.tobytes()

    def store(self, offset: int, value: bytes) -> None:
        region, values = Region(offset, len(value)), np.frombuffer(value, np.uint8)
        self.memories[Space.SMEM].write(region, values, self._ordering.scalar)

    def request(self, name: str, fields: Mapping[str, int], value: int) -> int:
        match name:
            case "set.ext" if not is_extended(self._chip):
                raise Trap(Cause.ILLEGAL_INSTRUCTION)
            case "set" | "set.ext":
                self._operands[operand_of(fields)] = value
            case "wait" | "sync":
                waiter = Queue(fields["queue"]) if name == "wait" else None
                self._ordering.wait(waiter, fields["semaphore"], value)
            case "wait.send":
                self._ordering.wait(Queue.SEND, fields["semaphore"], value)
            case "ecall":
                self._ordering.wait_for_all()
            case "coreid":
                return self.index
            case "chipid":
                return self._chip_id
            case _:
                return self._issue(COMMANDS[name], fields)
        return 0

    def _issue(self, command: Command, fields: Mapping[str, int]) -> int:
        operands = self._operands
        self._operands = dict(_DEFAULTS)
        accesses = self._ordering.issue(command.queues)
        access = accesses[-1]
        for queue in command.queues:
            self.issuers[queue].append(self.scalar.pc)
        if command.queue is Queue.MATMUL:
            self._multiply(command, fields, operands, accesses)
        elif command.queue is Queue.VECTOR:
            self._vpu.run(operands, access)
        elif self._sparse and command.queue is Queue.SPARSE:
            self._sparse.run(command.name, operands, access)
        elif command.queue is Queue.DRAIN:
            self._matrix_unit.drain(operands, access)
        elif command.queue is Queue.SEND:
            self._send(command, operands, access)
        elif command.destinations:
            self._copy(command, operands, access)
        return access.ticket

    def _multiply(
        self,
        command: Command,
        fields: Mapping[str, int],
        operands: Mapping[Operand, int],
        accesses: list[Access],
    ) -> None:
        if command.packed:
            a_type, w_type = DTYPES["bf16"], PACKED_BY_CODE[fields["packed_type"]]
        else:
            a_type, w_type = DTYPE_BY_CODE[fields["a_type"]], DTYPE_BY_CODE[fields["w_type"]]
        self._matrix_unit.matmul(
            operands,
            a_type,
            w_type,
            transposed=command.transposed,
            weight_access=accesses[0],
            activation_access=accesses[1],
        )
        macs = prod(operands[x] for x in (Operand.BATCH, Operand.M, Operand.K, Operand.N))
        self.counters[f"macs_{a_type.format.name}"] += macs

    def _copy(self, command: Command, operands: Mapping[Operand, int], access: Access) -> None:
        source, destination = dma.sides(command, operands, self.memories)
        dma.copy(source, destination, self.memories, self._limits, access, Unit(command.queue))
        for side, counter in ((source, "hbm_read_bytes"), (destination, "hbm_write_bytes")):
            if side and side[0] is Space.HBM:
                self.counters[counter] += prod(side[1].shape)
        if destination[0] is Space.IMEM:
            self._fetched.clear()

    def _send(self, command: Command, operands: Mapping[Operand, int], access: Access) -> None:
        chip, source, destination = self._chip, None, None
        if command.sources:  # bad extents are found before a bad peer
            dma.check_extents(operands)
        peer, high = self._node.peer(operands[Operand.DST_HI], cores=chip.cores, links=chip.links)
        if command.sources:
            source, destination = dma.sides(
                command, {**operands, Operand.DST_HI: high}, chip.spaces
            )
        if not all(side[1].fits(chip.capacity(side[0])) for side in (source, destination) if side):
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE, Unit.SEND)
        values = self.memories[Space.VMEM].read(source[1], access) if source else np.zeros(0)
        self.counters["sent_bytes"] += values.size

        node = self._node.find(peer.chip)
        if node is None or node.registers["fault"]:
            return
        if not node.cores:
            raise HazardError(f"sends to chip {node.registers['chip_id']}, which has ended")
        target: Core = node.cores[peer.core]
        target.issuers[INBOX_SEMAPHORES + peer.inbox].append(self.scalar.pc)
        # By the time that a send lands, it has been read.
        landing = target.inboxes[peer.inbox].land((access.agent, peer.chip), access.once_retired)
        if destination:
            space, region = destination
            if not region.fits(target._limits[space]):
                return node.stop(Trap(Cause.ADDRESS_OUT_OF_RANGE, Unit.RECEIVE), peer.core)
            target.memories[space].check_writable(region)
            target.memories[space].write(region, values, landing)
            target.counters["hbm_write_bytes"] += values.size * (space is Space.HBM)
