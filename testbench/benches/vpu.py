"""The vector unit against the model's vector command."""

from itertools import product

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.commands import ADDRESSES, SCALARS, Operand
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.vector import (
    BUNDLE_BYTES,
    GATHERING,
    Alu,
    Bundle,
    Cross,
    Op,
    Packing,
    Source,
    Transfer,
    encode_bundle,
)
from tpugen.arch.widths import vector_pipes
from tpugen.models.memory import Access, Memory, Region
from tpugen.models.vpu import Vpu
from tpugen.rtl.common.ports import port_names
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.engine_watch import EngineWatch
from tpugen.testbench.programs.routines import random_routine
from tpugen.testbench.row_memory import RowMemory
from tpugen.testbench.stimulus import float_bits
from tpugen.testbench.streams import StreamDriver, assert_back_to_back

_LOAD, _STORE = Transfer(Packing.WORD, 0, row_stride=4), Transfer(Packing.WORD, 1, row_stride=4)
_MOVE = Alu(Op.OR, b=Source.LOAD0)
# Each has the first code past those that are defined, in one field.
_UNDEFINED: list[dict[str, object]] = [
    {"c": max(Source) + 1},
    {"cross": max(Cross) + 1},
    {"alu1": Alu(Op.SHL)},
    *({alu: Alu(**{side: max(Source) + 1})} for alu in ("alu0", "alu1") for side in "ab"),
    *(
        {slot: transfer}
        for slot in ("load0", "load1", "store")
        for transfer in (Transfer(max(Packing) + 1), Transfer(base=len(ADDRESSES)))
    ),
]


class _Unit:
    """Runs commands on the block and on the model. VMEM's first half is only read."""

    def __init__(self, bench: Bench) -> None:
        self._bench, chip = bench, bench.chip
        self.half = min(chip.vmem // 2, 256 * chip.row_bytes)
        contents = (float_bits(bench.numpy, (self.half,), 120, 134) >> 16).astype(np.uint16)
        self._vmem, self._rmem = RowMemory(bench, contents.view(np.uint8)), b""
        self.reads = [self._vmem.serve_reads(f"reads_{n}") for n in range(2 * vector_pipes(chip))]
        self.writes = [self._vmem.serve_writes(x) for x in port_names("write", vector_pipes(chip))]
        self._commands = StreamDriver(bench, "engine_commands")
        self.done, self.watch = bench.pulses("engine_done"), EngineWatch(bench, "engine")
        self._golden = {
            Space.VMEM: Memory(Space.VMEM, 2 * self.half),
            Space.RMEM: Memory(Space.RMEM, chip.rmem),
        }
        self._golden[Space.VMEM].write(Region(0, 2 * self.half), self._vmem.bytes, Access({}))
        self._model = Vpu(chip, self._golden)
        bench.agents.append(self._serve_rmem)

    def _serve_rmem(self) -> None:
        if self._bench.get("rmem_read"):
            address = self._bench.get("rmem_address")
            self._bench.drive(rmem_read_data=self._rmem[address : address + 4])

    def send(
        self, code: bytes, rows: int, columns: int, offsets: list[int], lanes: int = 0
    ) -> dict[Operand, int]:
        size, at = self._bench.chip.size, len(self._rmem)
        self._rmem += code
        scalars = [self._bench.random.getrandbits(32) for _ in SCALARS]
        last_lane = (lanes or size) - 1
        last_pass, final_lane = divmod(columns - 1, size)
        command = {
            "routine": at // BUNDLE_BYTES,
            "offsets": offsets,
            "scalars": scalars,
            "pc": 0x40,
        }
        command |= {"last_row": rows - 1, "last_pass": last_pass, "last_lane": last_lane}
        self._commands.queue.append(command | {"final_lane": min(final_lane, last_lane)})
        self._golden[Space.RMEM].write(
            Region(at, len(code)), np.frombuffer(code, np.uint8), Access({})
        )
        operands = {
            Operand.ROUTINE: Space.RMEM.base + at,
            Operand.M: rows,
            Operand.N: columns,
            Operand.LANES: lanes,
        }
        operands |= {
            a: Space.VMEM.base + offset for a, offset in zip(ADDRESSES, offsets, strict=False)
        }
        return operands | dict(zip(SCALARS, scalars, strict=True))

    def run(self, code: bytes, rows: int, columns: int, offsets: list[int], lanes: int = 0) -> None:
        self._model.run(self.send(code, rows, columns, offsets, lanes), Access({}))

    async def finish(self) -> None:
        await self._bench.until(
            lambda: self._commands.idle and len(self.done) == len(self._commands.sent)
        )
        wrong = np.flatnonzero(self._vmem.bytes != self._golden[Space.VMEM].bytes)
        assert not len(wrong), f"VMEM differs at {wrong[:8]}"
        assert self.watch.moving >= len(self.done)


def _one_bundle(**slots: object) -> bytes:
    return encode_bundle(Bundle(1, 1, 1, **slots))  # pyright: ignore[reportArgumentType]


@scenario
async def random_routines_match_the_model(bench: Bench) -> None:
    unit = _Unit(bench)
    for _ in range(5):
        for start in (unit.half, unit.half * 3 // 2):
            writes = range(start, start + unit.half // 2)
            r = random_routine(bench.chip, bench.random, range(unit.half), writes)
            unit.run(r.code, r.rows, r.columns, [region.offset for region, _ in r.regions], r.lanes)
        await unit.finish()


@scenario
async def every_operand_can_come_from_every_source(bench: Bench) -> None:
    """With the other operand zero, an OR moves it. A SELECT shows whether c is zero."""
    unit, size, row = _Unit(bench), bench.chip.size, bench.chip.row_bytes
    loads = {"load0": _LOAD, "load1": Transfer(Packing.HIGH_HALF, 0, row_stride=2)}
    slots: list[dict[str, object]] = [
        {f"alu{n}": Alu(Op.OR, **{side: source}), "stored_alu": n}
        for source in Source
        for n in range(2)
        for side in "ab"
    ]
    slots += [{"alu0": Alu(Op.SELECT, Source.LOAD0), "c": source} for source in Source]
    for number, own in enumerate(slots):
        immediates = {f"immediate{n}": bench.random.getrandbits(32) for n in range(2)}
        code = _one_bundle(store=_STORE, **loads, **immediates, **own)
        unit.run(code, 2, size, [0, unit.half + 2 * number * row % unit.half])
    await unit.finish()


@scenario
async def tiles_and_tables_go_through_the_cross_lane_unit(bench: Bench) -> None:
    unit, size, row = _Unit(bench), bench.chip.size, bench.chip.row_bytes
    push = _one_bundle(load0=_LOAD, cross=Cross.PUSH, alu0=_MOVE)
    pop = _one_bundle(cross=Cross.POP, alu0=_MOVE, store=_STORE)
    for turn, (m, n) in enumerate([(size, size), (size - 1, 2), (1, size)]):
        unit.run(push, m, n, [turn * size * row])
        unit.run(pop, n, m, [0, unit.half + turn * size * row])
    await unit.finish()
    entries = Transfer(Packing.SIGNED_BYTE, single=1, row_stride=1)
    unit.run(_one_bundle(load0=entries, cross=Cross.FILL, alu0=_MOVE), 256, 1, [0])
    unit.run(
        _one_bundle(load0=_LOAD, cross=Cross.LOOKUP, alu0=_MOVE, store=_STORE),
        19,
        size,
        [0, unit.half],
    )
    await unit.finish()


@scenario
async def words_move_along_a_row(bench: Bench) -> None:
    unit, size, row = _Unit(bench), bench.chip.size, bench.chip.row_bytes
    for number, (cross, amount) in enumerate(product(GATHERING, range(size))):
        code = _one_bundle(load0=_LOAD, cross=cross, amount=amount, alu0=_MOVE, store=_STORE)
        unit.run(code, 2, size - number % 2, [0, unit.half + 2 * number * row % unit.half])
    await unit.finish()


@scenario
async def a_store_may_replace_what_its_row_loads(bench: Bench) -> None:
    """One word becomes four bytes, each of which needs all of the word."""
    unit, load = _Unit(bench), Transfer(Packing.WORD, single=1, row_stride=4)
    code = _one_bundle(
        load0=load,
        alu0=Alu(Op.SHR, Source.LOAD0, Source.COLUMN),
        store=Transfer(Packing.UNSIGNED_BYTE, row_stride=4),
    )
    unit.run(code, 40, 4, [unit.half])
    await unit.finish()


@scenario
async def one_bundle_moves_a_row_per_cycle_in_each_pipe(bench: Bench) -> None:
    unit, row = _Unit(bench), bench.chip.row_bytes
    rows = max(32, 8 * len(unit.writes))
    for start in range(0, 3 * rows * row, rows * row):
        code = _one_bundle(load0=_LOAD, alu0=_MOVE, store=_STORE)
        unit.run(code, rows, bench.chip.size, [start % unit.half, unit.half + start % unit.half])
    await unit.finish()
    assert not any(port.items for port in unit.reads[1::2]), "it read for a load that is absent"
    for writes in unit.writes if not bench.stall else ():
        assert_back_to_back(writes.times)


@scenario
async def a_port_that_is_held_up_loses_nothing(bench: Bench) -> None:
    unit, code = _Unit(bench), _one_bundle(load0=_LOAD, alu0=_MOVE, store=_STORE)
    unit.reads[0].paused = True
    unit.run(code, 96, bench.chip.size, [0, unit.half])
    await bench.cycles(100)
    assert unit.watch.stalls == {Stall.MEMORY} and not unit.watch.moving
    unit.reads[0].paused, unit.writes[-1].paused = False, True
    await bench.cycles(100)
    unit.writes[-1].paused = False
    await unit.finish()
    await bench.cycles(8 * bench.chip.size)  # the last bundle's steps that have no rows
    unit.watch.assert_idle()


@scenario
async def bad_bundles_and_addresses_are_faults(bench: Bench) -> None:
    load = _one_bundle(load0=_LOAD)
    # These two are wrong only in their second row.
    crooked, far = (_one_bundle(load0=Transfer(Packing.WORD, row_stride=x)) for x in (1, 0xFFFC))
    leaves_vmem = 0xFFFC * bench.chip.size >= bench.chip.vmem
    end = bench.chip.vmem
    for code, offset, cause in (
        (crooked, 0, Cause.MISALIGNED_ADDRESS),
        *[(far, 0, Cause.ADDRESS_OUT_OF_RANGE)] * leaves_vmem,
        (_one_bundle(alu0=Alu(Op.MUL)), 0, Cause.ILLEGAL_INSTRUCTION),
        *[(_one_bundle(alu0=Alu(Op.RANDOM)), 0, Cause.ILLEGAL_INSTRUCTION)]
        * (not bench.chip.random),
        *((_one_bundle(**slots), 0, Cause.ILLEGAL_INSTRUCTION) for slots in _UNDEFINED),
        *(
            (_one_bundle(**{slot: _LOAD}), offset, cause)
            for slot in ("load1", "store")
            for offset, cause in ((2, Cause.MISALIGNED_ADDRESS), (end, Cause.ADDRESS_OUT_OF_RANGE))
        ),
        (load, bench.chip.size, Cause.MISALIGNED_ADDRESS),
        (load, bench.chip.vmem, Cause.ADDRESS_OUT_OF_RANGE),
    ):
        unit = _Unit(bench)
        unit.send(code, 2, 1, [offset])
        await bench.cycles()
        await bench.until(lambda: bench.get("engine_fault"))
        assert bench.read("engine_fault") == {"cause": cause, "unit": Unit.VECTOR, "pc": 0x40}
        assert not unit.done
        await bench.reset()
