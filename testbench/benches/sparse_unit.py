"""All the SparseCores, with ports that answer at different speeds, and commands from every core."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import cocotb

from tpugen.arch.address_map import Space
from tpugen.arch.commands import Operand
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.sparse import (
    ADAGRAD,
    BF16_TABLE,
    COUNT_BITS,
    PARTITIONED,
    PARTITIONED_BITS,
    ROLES,
    ROW_VECTORS,
    STRIDE_BITS,
    Combiner,
    SparseShape,
)
from tpugen.models.memory import Access, Memory
from tpugen.models.sparsecore import SparseCores
from tpugen.models.trap import Trap
from tpugen.rtl.sparsecore.layouts import Verb
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.decoded import VERBS
from tpugen.testbench.engine_watch import EngineWatch
from tpugen.testbench.sparse_case import SparseCase
from tpugen.testbench.streams import StreamDriver


def _attach(bench: Bench, case: SparseCase) -> None:
    bench.agents.clear()
    bench.drive(hbm_limit=len(case.memory))
    for index in range(case.shape.cores):
        port = case.port()
        port.serve_reads(f"hbm_reads_{index}")
        port.serve_writes(f"hbm_writes_{index}")


@scenario
async def every_core_has_its_commands_run(bench: Bench) -> None:
    """All cores ask for the same at once, so an update happens once for each."""
    cores, tiles = range(bench.chip.cores), range(bench.chip.sparse.shards)
    for verb in (Verb.LOOKUP, Verb.UPDATE):
        _attach(bench, case := SparseCase(bench, verb))
        pin = {"pinned": bench.random.randint(1, 20), "pinned_at": 3} if verb is Verb.LOOKUP else {}
        commands = [case.command | pin | {"verb": Verb.PIN}] * bool(pin) + [case.command | pin]
        done = [bench.pulses(f"engines_{core}_done") for core in cores]
        for core in cores:
            StreamDriver(bench, f"engines_{core}_commands", commands)
            (case.lookup if verb is Verb.LOOKUP else case.update)(tiles)
        await bench.until(lambda d=done, c=commands: all(len(x) == len(c) for x in d))
        case.check([])
        if not bench.stall:
            turns = list(zip(*done, strict=True))
            assert all(max(a) < min(b) for a, b in pairwise(turns)), "a core went twice running"


@cocotb.test()
async def pins_in_two_places_stay_apart(dut: Any) -> None:
    bench = Bench(dut)
    await bench.reset()
    _attach(bench, case := SparseCase(bench, Verb.LOOKUP, sizes=[2], ids=[0, 1], columns=1))
    lookup = case.command | {"pinned": 2, "pinned_at": 5}
    other = lookup | {"verb": Verb.PIN, "pinned_at": 0, "table": lookup["squares"]}
    StreamDriver(bench, "engines_0_commands", [lookup | {"verb": Verb.PIN}, other, lookup])
    case.lookup(range(bench.chip.sparse.shards))
    done = bench.pulses("engines_0_done")
    await bench.until(lambda: len(done) == 3)
    case.check([])


@scenario
async def each_combiner_is_told_apart(bench: Bench) -> None:
    """An update that is not partitioned makes nothing of ``pinned_at``."""
    for combiner in Combiner:
        _attach(bench, case := SparseCase(bench, Verb.UPDATE, combiner=combiner, sizes=[2, 3]))
        done = bench.pulses("engines_0_done")
        own, *others = (EngineWatch(bench, f"engines_{n}") for n in range(bench.chip.cores))
        StreamDriver(bench, "engines_0_commands", [case.command | {"pinned_at": 2}])
        case.update(range(bench.chip.sparse.shards))
        await bench.until(lambda done=done: done)
        case.check([])
        assert own.moving and own.stalls == {Stall.MEMORY}
        assert not any(other.moving or other.stalls for other in others)
        await bench.cycles(2)
        own.assert_idle()


def _edges(shape: SparseShape) -> Iterator[dict[str, Any]]:
    """Changes to a small lookup that put it on either side of each limit."""
    vector, columns = shape.vector_bytes, ROW_VECTORS * shape.lanes
    for verb, options in product(Verb, (3, BF16_TABLE, ADAGRAD, PARTITIONED, 2 * PARTITIONED)):
        yield {"verb": verb, "options": options, "pinned_at": 1}
    for options, most in ((0, columns), (BF16_TABLE, 2 * columns)):
        yield from ({"options": options, "columns": count} for count in (0, most, most + 1))
    yield from ({"rows": rows} for rows in (0, (1 << 31) - 1, 1 << 31))
    yield from ({name: (1 << COUNT_BITS) + x} for name in ("bags", "count") for x in (-1, 1))
    yield from ({"bags": 0, "verb": verb} for verb in Verb)
    for name in ("table_stride", "value_stride"):
        yield from ({name: x} for x in (vector // 2, (1 << STRIDE_BITS) - vector, 1 << STRIDE_BITS))
    yield from ({name: Space.HBM.base + vector // 2} for name in ("table", "squares", "values"))
    yield from ({name: Space.HBM.base + 2} for name in ("ids", "offsets"))
    yield from ({"options": x, "weights": Space.HBM.base + 4} for x in Combiner)
    yield from ({"verb": Verb.PIN, "rows": 3, "pinned": pinned} for pinned in (3, 4))
    for pinned, room in (
        (shape.shards, 2),
        (shape.shards, 1),
        (shape.shards + 1, 4),
        (shape.shards + 1, 3),
    ):
        pin = {"verb": Verb.PIN, "columns": shape.lanes + 1, "pinned": pinned}
        yield pin | {"pinned_at": shape.pin_vectors - room}
    update = {"verb": Verb.UPDATE, "options": PARTITIONED, "pinned_at": 1}
    yield from (update | {"pinned_at": x} for x in (0, shape.partitions, shape.partitions + 1))
    yield from (update | x for x in ({"pinned": 1 << 31}, {"count": 1 << PARTITIONED_BITS}))


@cocotb.test()
async def commands_are_refused_as_in_the_model(dut: Any) -> None:
    """No byte of HBM is in reach, so one that is accepted faults at its first read."""
    bench, causes = Bench(dut), set[Cause]()
    shape, names = bench.chip.sparse, {verb: name for name, verb in VERBS.items()}
    lookup = dict.fromkeys(ROLES, 0) | {"verb": Verb.LOOKUP, "rows": 99, "columns": 1, "bags": 1}
    lookup |= dict.fromkeys(
        ("table", "squares", "values", "ids", "offsets", "weights"), Space.HBM.base
    )
    for command in (lookup | change for change in _edges(shape)):
        command["pinned"] = command["pinned"] or command["verb"] is Verb.PIN
        operands = {
            Operand[name.upper()]: command[role] >> 32 * word & 0xFFFF_FFFF
            for role in ROLES
            for word, name in enumerate(ROLES[role].operands)
        }
        try:
            model = SparseCores(shape, Memory(Space.HBM, 4096), limit=0)
            model.run(names[Verb(command["verb"])], operands, Access({}))
        except Trap as trap:
            await bench.reset()
            StreamDriver(bench, "engines_0_commands", [command])
            await bench.cycles()
            await bench.until(lambda: bench.get("engines_0_fault"), limit=shape.partitions + 300)
            assert bench.read("engines_0_fault")["cause"] == trap.cause, command
            causes.add(trap.cause)
        else:
            raise AssertionError(f"the model ran {command}")
    assert len(causes) == 4


@scenario
async def a_fault_goes_to_the_core_that_asked(bench: Bench) -> None:
    _attach(bench, case := SparseCase(bench, Verb.LOOKUP, sizes=[3], ids=[5, 777, 6]))
    core = bench.random.randrange(bench.chip.cores)
    StreamDriver(bench, f"engines_{core}_commands", [case.command | {"pc": 0x84}])
    await bench.cycles()
    await bench.until(lambda: bench.get(f"engines_{core}_fault"))
    faults = [bench.read(f"engines_{other}_fault") for other in range(bench.chip.cores)]
    assert faults.pop(core) == {"cause": Cause.BAD_ID, "unit": Unit.SPARSE, "pc": 0x84}
    assert bench.get("fault_value") == 777 and not any(fault["cause"] for fault in faults)


@cocotb.test()
async def the_first_fault_stands(dut: Any) -> None:
    """The last SparseCore's read fails. Only then can the others read, and find a bad id."""
    bench = Bench(dut)
    for core in range(bench.chip.cores):
        await bench.reset()
        case = SparseCase(bench, Verb.LOOKUP, sizes=[1], ids=[777])
        bench.drive(hbm_limit=len(case.memory))
        ports = [case.port() for _ in range(case.shape.cores)]
        ports[-1].failing.add(case.at["ids"] // case.shape.row_bytes)
        reads = [port.serve_reads(f"hbm_reads_{n}") for n, port in enumerate(ports)]
        for port in reads[:-1]:
            port.paused = True
        StreamDriver(bench, f"engines_{core}_commands", [case.command])
        await bench.cycles()
        await bench.until(lambda core=core: bench.get(f"engines_{core}_fault"), limit=500)
        for port in reads:
            port.paused = False
        await bench.cycles(150)
        assert bench.read(f"engines_{core}_fault")["cause"] == Cause.AXI_ERROR
