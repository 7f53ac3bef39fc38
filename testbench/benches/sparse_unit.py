"""All the SparseCores, with ports that answer at different speeds, and commands from every core."""

from tpugen.arch.faults import Cause, Unit
from tpugen.arch.sparse import PARTITIONED, PARTITIONED_BITS, Combiner
from tpugen.rtl.sparsecore.layouts import Verb
from tpugen.testbench.bench import Bench, scenario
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


@scenario
async def each_combiner_is_told_apart(bench: Bench) -> None:
    """An update that is not partitioned makes nothing of ``pinned_at``."""
    for combiner in Combiner:
        _attach(bench, case := SparseCase(bench, Verb.UPDATE, combiner=combiner, sizes=[2, 3]))
        done, moving = bench.pulses("engines_0_done"), bench.pulses("engines_0_moving")
        StreamDriver(bench, "engines_0_commands", [case.command | {"pinned_at": 2}])
        case.update(range(bench.chip.sparse.shards))
        await bench.until(lambda done=done: done)
        case.check([])
        assert 0 < len(moving) < done[0] - moving[0], "it never waited for memory"


@scenario
async def pins_and_partitions_have_their_limits(bench: Bench) -> None:
    shape, case = bench.chip.sparse, SparseCase(bench, Verb.UPDATE, sizes=[1])
    pin = case.command | {"verb": Verb.PIN, "options": 0}
    bad = [pin | {"rows": 1, "pinned": 2}, pin | {"pinned": 1, "pinned_at": shape.pin_vectors}]
    update = case.command | {"options": PARTITIONED, "pinned_at": 1}
    changes = [{"pinned_at": 0}, {"pinned_at": shape.partitions + 1}, {"pinned": 1 << 31}]
    bad += [update | change for change in (*changes, {"count": 1 << PARTITIONED_BITS})]
    for command in bad:
        _attach(bench, case)
        StreamDriver(bench, "engines_0_commands", [command])
        await bench.cycles()
        await bench.until(lambda: bench.get("engines_0_fault"), limit=60)
        illegal = command["options"] and not shape.partitions
        cause = Cause.ILLEGAL_INSTRUCTION if illegal else Cause.BAD_EXTENT
        assert bench.read("engines_0_fault")["cause"] == cause, command
        await bench.reset()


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
