"""Pods of whole chips: collectives, traffic, damaged wires and faults."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from tpugen import (
    ChipFault,
    KernelBuilder,
    Pod,
    SimulatedWires,
    assemble,
    load_chip,
    ops,
    plan_slice,
)
from tpugen import lang as tl
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.planner import plan_cables
from tpugen.arch.routing import SECOND_CHANNEL
from tpugen.arch.topology import Topology
from tpugen.runtime.compare import compare
from tpugen.testbench.programs.traffic import random_traffic

COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all")
NOISY = SimulatedWires(corrupt=0.01, drop=0.002)
slow = pytest.mark.regress


def check(pod, lengths, random, names=COLLECTIVES):
    """Floats of many magnitudes, so that the order of the sums shows in their bits."""
    model = Pod(pod.chip, pod.topology.extents, backend="model", topology=pod.topology.kind)
    for length in lengths:
        shape = (len(pod), length)
        arrays = (random.normal(size=shape) * 10 ** random.uniform(-3, 3, shape)).astype(np.float32)
        for name in names:
            own = arrays[:, : length // len(pod) + 1] if name == "all_gather" else arrays
            got, want = (dict(enumerate(getattr(each, name)(own))) for each in (pod, model))
            compare(got, want)
            assert pod.stats.counters["sent_bytes"] == model.stats.counters["sent_bytes"]


@pytest.mark.parametrize(
    ("config", "shape", "kind", "lengths"),
    [
        ("v5e-4", "2x1", "torus", [1, 2, 3, 33, 2049]),
        ("v5e-4", "2x2", "torus", [1, 5, 1027]),
        ("v5e-4", "3x3", "torus", [1, 401]),
        ("v5e-4", "3x2", "mesh", [203]),
        pytest.param("two-ports", "2x2x2", "torus", [407], marks=slow),
        pytest.param("v5e-4", "4x4", "torus", [1, 2, 15, 17, 100, 531, 20_001], marks=slow),
        pytest.param("v5e-4", "2x4", "twisted", [1, 9, 5001], marks=slow),
        ("v5e-16", "3x3", "torus", [1, 10, 30_001]),
        ("v4-4", "2x2x2", "torus", [1, 7, 9, 9001]),
        ("v4-4", "2x2x4", "twisted", [1001]),
        ("v7-4", "2x2x2", "torus", [1, 1001]),
    ],
)
def test_collectives_match_the_model(chip, shape, kind, lengths, rough_hbm, random):
    with Pod(chip, shape, topology=kind, hbm=rough_hbm) as pod:
        check(pod, lengths, random)


@pytest.mark.parametrize("groups", [[[0, 2], [1, 3]], [[3, 0], [1, 2]]], ids=["rings", "others"])
@pytest.mark.parametrize("config", ["v5e-4", "v4-4"])
def test_groups_match_the_model(chip, groups, rough_hbm, random):
    arrays = random.normal(size=(4, 301)).astype(np.float32)

    def results(pod):
        found = pod.all_reduce(arrays, how="max", groups=groups)
        return dict(enumerate(found + pod.reduce_scatter(arrays, groups=groups)))

    with Pod(chip, (2, 2), hbm=rough_hbm) as pod:
        compare(results(pod), results(Pod(chip, (2, 2), backend="model")))


@pytest.mark.parametrize("config", ["v5e-8", "v4-4"])
def test_a_collective_runs_under_a_product_that_does_not_need_it(chip, random):
    side = 20 * chip.size

    def program(pod, *, apart):
        p = tl.ProgramBuilder(chip, pod.topology)
        total = ops.all_reduce(
            p, p.input("x", "float32", (4096,)), p.output("y", "float32", (4096,))
        )
        a = p.input("a", "bf16", (side, side))
        if apart:
            ops.barrier(p)
        ops.matmul(p, a, a, p.output("b", "float32", (side, side)))
        ops.all_gather(p, total[:3], p.output("z", "float32", (12,)))
        return p.build()

    inputs = [
        {"x": random.normal(size=4096), "a": random.normal(size=(side, side))} for _ in range(4)
    ]
    model, cycles = Pod(chip, (2, 2), backend="model"), []
    with Pod(chip, (2, 2)) as pod:
        for apart in (True, False):
            got, want = (x.execute(program(x, apart=apart), inputs) for x in (pod, model))
            compare(got[3], want[3])
            cycles.append(pod.stats.cycles)
        pod.all_reduce([own["x"] for own in inputs])
    assert cycles[1] < cycles[0] - pod.stats.cycles / 3, (cycles, pod.stats.cycles)


@slow
def test_a_full_cube(random):
    with Pod("v4", plan_slice("v4", "4x4x4"), size=4) as pod:
        check(pod, [3001], random, ["all_reduce"])


@pytest.mark.parametrize("config", ["v5e-4"])
def test_a_collective_loads_every_link_alike(chip, random):
    with Pod(chip, (2, 2)) as pod:
        arrays = random.integers(-128, 128, (4, 4096)).astype(ml_dtypes.bfloat16)
        model = Pod(chip, (2, 2), backend="model")
        compare(*({"sum": each.all_reduce(arrays)[3]} for each in (pod, model)))
        assert len({link["flits"] for link in pod.stats.link_counters}) == 1
        assert pod.stats.link_utilization == 2 * 3 / 4 * 8192 / 32 / pod.stats.cycles
        pod.barrier()
        assert [link["flits"] for link in pod.stats.link_counters] == [1] * 16


@pytest.mark.parametrize("config", ["v5e-4"])
def test_damaged_flits_change_nothing_but_the_time(chip, random):
    with Pod(chip, (2, 2), wires=NOISY) as pod:
        check(pod, [4099], random)
        assert all(link["errors"] for link in pod.stats.link_counters)
        noisy, replays = pod.stats.cycles, sum(x["replays"] for x in pod.stats.link_counters)
        pod.wires = SimulatedWires()
        check(pod, [4099], random, COLLECTIVES[-1:])
        assert replays > 20 and pod.stats.cycles < noisy
        assert not any(link["errors"] or link["replays"] for link in pod.stats.link_counters)


@pytest.mark.parametrize(
    ("config", "shape", "kind", "wires", "sends"),
    [
        ("v5e-4", "5", "torus", SimulatedWires(latency=3), 30),
        ("v5e-4", "2x4", "twisted", NOISY, 30),
        ("v4-4", "2", "mesh", SimulatedWires(latency=100), 20),
        pytest.param("v5e-4", "6x5", "torus", NOISY, 60, marks=slow),
        ("v5e-16", "7", "torus", SimulatedWires(latency=1), 300),
        pytest.param("v5e-4", "4x4", "mesh", SimulatedWires(), 60, marks=slow),
        ("v4-4", "3x3x3", "torus", NOISY, 20),
    ],
)
def test_saturating_random_traffic(chip, shape, kind, wires, sends, rough_hbm, seed):
    for backend in ("model", "fast"):
        with Pod(chip, shape, backend=backend, topology=kind, wires=wires, hbm=rough_hbm) as pod:
            traffic = random_traffic(chip, pod.topology, seed, sends, longest=2000)
            outputs = pod.execute(traffic.program, traffic.inputs)
        compare(
            {"landed": np.stack([own["landed"] for own in outputs])}, {"landed": traffic.landed}
        )
    assert sum(own.counters["send_stalled"] for own in pod.stats.chips) > pod.stats.cycles / 2


@pytest.mark.parametrize("config", ["v5e-4"])
def test_a_ring_deadlocks_on_one_channel(chip):
    """The same traffic ends with two. With one, no flit moves however long it is given."""
    plan, flits = plan_cables(Topology(9)), []
    traffic = random_traffic(chip, plan.topology, seed=0, sends=24, longest=4000)
    with Pod(chip, plan) as pod:
        landed = [own["landed"] for own in pod.execute(traffic.program, traffic.inputs)]
    assert np.array_equal(landed, traffic.landed)
    cycles = pod.stats.cycles
    with Pod(chip, replace(plan, tables=plan.tables % SECOND_CHANNEL)) as pod:
        for limit in (cycles, cycles + 2000):
            with pytest.raises(ChipFault, match="host abort"):
                pod.execute(traffic.program, traffic.inputs, max_cycles=limit)
            drivers = pod._machine._drivers
            flits.append([d.link_counters(link)["flits"] for d in drivers for link in (0, 1)])
    assert flits[0] == flits[1]


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_a_link_that_stays_down_is_named(chip, backend, random):
    """Chip 0 has long ended when its link fails to pass on what chip 4 sends to chip 1."""
    k = KernelBuilder(chip)
    me = k.chip_id()
    with k.when(me == 4):
        k.send(1, 3)
    with k.when(me == 1):
        k.wait_for_inbox(None, 3, 1)
    with Pod(chip, 5, backend=backend, wires=SimulatedWires(latency=2, cut=[(1, 1)])) as pod:
        with pytest.raises(ChipFault, match=r"link down \(chip 0\).* link 0 \(\+x\)") as caught:
            pod.execute(k.build())
        assert (caught.value.cause, caught.value.unit) == (Cause.LINK_DOWN, Unit.ICI)
        pod.wires = SimulatedWires()
        assert (pod.all_reduce(np.arange(5))[2] == 10).all()


@pytest.mark.parametrize("config", ["two-ports"])
@pytest.mark.parametrize("backend", ["model", pytest.param("fast", marks=slow)])
def test_a_job_runs_again_without_a_failed_cube(chip, backend, random):
    chip = load_chip(chip, overrides={"cube": 2})
    arrays, dark = random.normal(size=(16, 37)), SimulatedWires(latency=4, dark_cubes=[1])
    with Pod(chip, plan_slice(chip, "2x2x4"), backend=backend) as pod:
        before, pod.wires = pod.all_reduce(arrays), dark
        with pytest.raises(ChipFault, match="link down"):
            pod.all_reduce(arrays)
    with Pod(chip, plan_slice(chip, "2x2x4", failed=[1]), backend=backend, wires=dark) as pod:
        compare(dict(enumerate(pod.all_reduce(arrays))), dict(enumerate(before)))


COPY = "li t1, VMEM\nset src, t1\nset dst, t1\nset length, 8\n"
RANGE = Cause.ADDRESS_OUT_OF_RANGE


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_a_fault_on_one_chip_stops_all(chip, backend):
    """The other chip is in the middle of a long send, and the pod must then work as before."""
    faults = {
        "ebreak": (Cause.BREAKPOINT, Unit.SCALAR),
        "li t0, 0x20000\nset dst_hi, t0\nnotify zero": (RANGE, Unit.SCALAR),  # no such chip
        "li t0, 0x3ffa0000\nset dst_hi, t0\nnotify zero": (RANGE, Unit.SCALAR),  # or cable
        "set dst_hi, 0x100\nnotify zero": (RANGE, Unit.SCALAR),  # or core
        COPY + "li t0, SMEM\nset dst, t0\nsend zero": (RANGE, Unit.SCALAR),
        COPY + "set count1, 0\nsend zero": (Cause.BAD_EXTENT, Unit.SCALAR),
        COPY + "set dst_hi, 5\nsend zero": (RANGE, Unit.SEND),
    }
    busy = """
        chipid t0
        bnez t0, second
        li t1, VMEM
        li t2, 0x10000
        li t3, 0x4000
        set dst, t1
        set length, t3
        load.zero t0
        sync load, t0
        set src, t1
        set dst, t1
        set dst_hi, t2
        set length, t3
        send zero
        ecall
        second: li t0, 400
        delay: addi t0, t0, -1
        bnez t0, delay
    """
    with Pod(chip, 2, backend=backend) as pod:
        for source, expected in faults.items():
            with pytest.raises(ChipFault, match="chip 1, core 0") as caught:
                pod.execute(assemble(f"{busy}{source}\necall"))
            assert (caught.value.cause, caught.value.unit) == expected, source
            assert pod.all_gather([[1], [2]])[0].tolist() == [1, 2]
