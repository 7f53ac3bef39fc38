"""Pod's interface, on the model, and under MPI."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tpugen import Device, HazardError, InputError, Pod, SimulatedWires, ops
from tpugen import lang as tl


def model(shape, chip="v5e", **options):
    return Pod(chip, shape, 4, "model", **options)


@pytest.mark.parametrize(
    ("chip", "shape", "kind", "lengths"),
    [
        ("v5e", 1, "mesh", [1, 9]),
        ("v5e", (1, 3), "torus", range(1, 40, 3)),
        ("v5e", (3, 2), "torus", [1, 7, 1003]),
        ("v5e", (4, 2), "twisted", [3, 517]),
        ("v4", (2, 3, 2), "mesh", [313]),
        pytest.param("v7", (2, 2, 2), "torus", [1, 313], marks=pytest.mark.regress),
    ],
)
@pytest.mark.parametrize("overrides", [{}, {"vmem": "4 KiB"}], ids=["roomy", "tight"])
def test_collectives_agree_with_numpy(chip, shape, kind, lengths, overrides, random):
    pod = model(shape, chip, topology=kind, overrides=overrides)
    for length in lengths:
        arrays = random.integers(-(1 << 31), 1 << 31, (len(pod), length), np.int32)
        total, part = arrays.sum(axis=0, dtype=np.int32), -(-length // len(pod))
        assert all((own == total).all() for own in pod.all_reduce(arrays))
        few = arrays[:, :part].astype(np.int8)
        assert all(np.array_equal(own, few.ravel()) for own in pod.all_gather(few))
        scattered, swapped = pod.reduce_scatter(arrays), pod.all_to_all(arrays)
        for n in range(len(pod)):
            assert np.array_equal(scattered[n], total[n * part : (n + 1) * part])
            assert np.array_equal(swapped[n], arrays[:, n * part : (n + 1) * part].ravel())


@pytest.mark.parametrize(
    ("chip", "shape", "kind", "groups"),
    [
        ("v5e", (3, 2), "torus", [[0, 1, 2], [3, 4, 5]]),
        ("v5e", (3, 2), "mesh", [[3, 0], [4, 1], [5, 2]]),
        ("v5e", (3, 2), "torus", [[4, 0, 2], [1, 5, 3]]),
        ("v5e", (2, 4), "twisted", [[0, 2, 4, 6], [1, 3, 5, 7]]),
        ("v5e", (2, 4), "twisted", [[0, 1], [2, 3], [4, 5], [6, 7]]),
        ("v4", (2, 2, 2), "torus", [[0, 4, 1, 5], [2, 6, 3, 7]]),
        ("v5e", 2, "torus", [[0], [1]]),
    ],
)
def test_any_groups_have_collectives_of_their_own(chip, shape, kind, groups, random):
    pod, part = model(shape, chip, topology=kind), 53
    arrays = random.integers(-999, 999, (len(pod), len(groups[0]) * part), np.int32)
    hows = {how: pod.all_reduce(arrays, how=how, groups=groups) for how in ("sum", "max", "min")}
    least = pod.reduce_scatter(arrays, how="min", groups=groups)
    gathered, swapped = (f(arrays, groups=groups) for f in (pod.all_gather, pod.all_to_all))
    for group in groups:
        for rank, n in enumerate(group):
            theirs, own = arrays[group], slice(rank * part, (rank + 1) * part)
            assert all((x[n] == getattr(theirs, how)(0)).all() for how, x in hows.items())
            assert np.array_equal(least[n], theirs.min(0)[own])
            assert np.array_equal(gathered[n], theirs.ravel())
            assert np.array_equal(swapped[n], theirs[:, own].ravel())


@pytest.mark.parametrize(
    "options",
    [{"groups": x} for x in ([[0, 1], [1, 2]], [[0], [1, 2, 3]], [0, 1, 2, 3], [[0, 1]])]
    + [{"how": "mean"}],
)
def test_groups_and_reductions_that_cannot_be(options):
    with pytest.raises(InputError, match=r"groups|mean"):
        model((2, 2)).all_reduce(np.ones((4, 3)), **options)


def test_types_and_axes(random):
    pod, arrays = model((2, 2)), random.normal(size=(4, 5, 2, 3))
    sums = pod.all_reduce(arrays)
    assert sums[0].dtype == np.float32 and np.allclose(sums[0], arrays.sum(axis=0), atol=1e-5)
    assert len({own.tobytes() for own in sums}) == 1
    halves = pod.all_reduce(arrays.astype(ml_dtypes.bfloat16))[1]
    assert halves.dtype == ml_dtypes.bfloat16
    assert np.allclose(halves.astype(float), sums[0], atol=0.06)
    assert pod.all_reduce([1, 2, 3, 4])[0].tolist() == 10
    assert [own.shape[0] for own in pod.reduce_scatter(arrays)] == [2, 2, 1, 0]
    assert np.array_equal(pod.all_gather(arrays)[2], np.concatenate(arrays))
    assert np.array_equal(pod.all_to_all(arrays)[2], arrays[:, 4])
    assert pod.stats.cycles is None and len(pod.stats.chips) == 4


def test_collectives_follow_each_other_in_a_loop_on_views(random):
    pod, x = model((2, 2), "v4"), random.integers(-9, 9, (4, 3, 8, 6))
    p = tl.ProgramBuilder(pod.chip, pod.topology)
    rows, out = p.input("x", "int32", x.shape[1:]), p.output("y", "int32", (3, 6, 8))
    with p.loop(3) as i:
        swapped = ops.all_to_all(p, rows[i])
        ops.barrier(p)
        moved = ops.permute(p, swapped, [(0, 2), (2, 1), (1, 0), (3, 3)])
        ops.all_gather(p, ops.reduce_scatter(p, moved[:, ::-1]), out[i].permute(1, 0))
    expected = x.reshape(4, 3, 4, 2, 6).sum(axis=2).transpose(1, 0, 2, 3).reshape(3, 8, 6)
    for own in pod.execute(p.build(), [{"x": own} for own in x]):
        assert np.array_equal(own["y"], expected[..., ::-1].transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("chip", "shape", "options", "message"),
    [
        ("v1", (2, 1), {}, "no ICI links"),
        ("v5e", (2, 2), {"overrides": {"links": 0}}, "no ICI links"),
        ("v5e", (2, 2, 2), {}, "3 axes need 6 links, and it has 4"),
        ("v5e", (32, 2), {}, "largest pod is 16x16"),
        ("v5e", (5, 5), {"overrides": {"max_pod": "16x2"}}, "largest pod is 16x2"),
        ("v5e", (2, 1), {"wires": 5}, "expected a SimulatedWires"),
        ("v4", (32, 16, 16), {}, "largest pod is 16x16x16"),
        ("v7", (999, 999, 999), {}, "at most 16,376 chips"),
        ("v5e", (2, 0), {}, "1 to 3 positive integers"),
        ("v5e", (2.5, 2), {}, "1 to 3 positive integers"),
        ("v5e", "2by2", {}, "1 to 3 positive integers"),
        ("v5e", (2, 2), {"topology": "taurus"}, "did you mean 'torus'"),
        ("v5e", (3, 3), {"topology": "twisted"}, "sides of k and 2k"),
        ("v5e", (2, 2), {"backend": "icarus"}, "not icarus"),
        ("v5e", (2, 1), {"wires": SimulatedWires(cut=[(0, 2)])}, "no wire at link 2 of chip 0"),
        ("v5e", (2, 1), {"wires": SimulatedWires(dark_cubes=[0])}, "no cubes"),
    ],
)
def test_a_pod_that_cannot_be(chip, shape, options, message):
    with pytest.raises(InputError, match=message):
        Pod(chip, shape, 4, **options)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([np.ones(3)] * 3, "an array for each of 2 chips, not 3"),
        ([np.ones(3), np.ones(4)], r"chip 1 has float64 of shape \(4,\)"),
        ([np.ones(3), np.ones(3, int)], "chip 0 has float64 .* chip 1 has int64"),
        ([np.ones(0)] * 2, r"arrays of shape \(0,\)"),
        ([[1 << 40], [1]], "on chip 0, x runs from"),
        ([["a"], ["b"]], "not integers or real floats"),
        (7, "in a list"),
    ],
)
def test_arrays_that_do_not_suit(arrays, message):
    with pytest.raises(InputError, match=message):
        Pod("v5e", 2, 4).all_reduce(arrays)  # before any simulator is built


@pytest.mark.parametrize("options", [{"latency": 0}, {"corrupt": 2}, {"cut": (0, 1)}, {"seed": -1}])
def test_wires_that_cannot_be(options):
    with pytest.raises(InputError, match=next(iter(options))):
        SimulatedWires(**options)


def test_a_program_keeps_to_its_pod():
    pod = model((2, 2))
    p = tl.ProgramBuilder(pod.chip, pod.topology)
    x = p.input("x", "float32", (4,))
    with p.on_chip(1), pytest.raises(tl.KernelError, match="every chip must run"):
        ops.all_reduce(p, x)
    with pytest.raises(tl.KernelError, match="no chip may send twice"):
        ops.permute(p, x, [(0, 1), (0, 2)])
    for other in (model(4), Device(pod.chip, backend="model")):
        with pytest.raises(InputError, match="built for a 2x2 torus"):
            other.execute(p.build())
    ops.barrier(forgetful := tl.ProgramBuilder(pod.chip))
    with pytest.raises(InputError, match="built for a lone chip"):
        pod.execute(forgetful.build())


def test_an_output_that_one_chip_leaves_unwritten():
    pod = model(2)
    p = tl.ProgramBuilder(pod.chip, pod.topology)
    ops.permute(p, p.input("x", "int32", (4,)), [(0, 1)], p.output("y", "int32", (4,)))
    with pytest.raises(HazardError, match=r"on chip 0, .* the output y; .* make it a state"):
        pod.execute(p.build(), {"x": [1, 2, 3, 4]})


def test_the_widest_collective_leaves_registers_for_loops():
    pod = Pod("v4", (3, 3, 3), 16, topology="mesh")
    p = tl.ProgramBuilder(pod.chip, pod.topology)
    x = p.input("x", "float32", (2, 2, 2, 100_003))
    with p.loop(2) as i, p.loop(2) as j, p.loop(2) as k:
        ops.reduce_scatter(p, x[i, j, k])
    assert len(p.build().text) < 12 << 10


SCRIPT = """
import hashlib, sys, numpy as np, tpugen
wires = tpugen.SimulatedWires(corrupt=0.01)
pod = tpugen.Pod("v5e", (3, 1), 4, wires=wires, hbm=tpugen.SimulatedHbm(stall=0.2))
sums = np.stack(pod.all_reduce(np.random.default_rng(0).normal(size=(3, 2000))))
found = [hashlib.sha256(sums).hexdigest(), [chip.cycles for chip in pod.stats.chips]]
found.append(pod.stats.link_counters)
try:
    pod.execute(tpugen.assemble("chipid t0\\naddi t0, t0, -2\\nbnez t0, .\\nebreak"))
except tpugen.ChipFault as fault:
    sys.stdout.write(f"{len(pod._machine._drivers)} {found} {fault}\\n")
"""


@pytest.mark.parametrize("config", ["v5e-4"])
def test_two_ranks_give_the_bits_and_cycles_of_one(config):
    def run(*launcher):
        command = [*launcher, sys.executable, "-c", SCRIPT]
        printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=900)
        return sorted(line.split(" ", 1) for line in printed.stdout.splitlines())

    [[chips, alone]] = run()
    assert chips == "3" and "breakpoint (chip 2" in alone
    assert run(Path(sys.executable).with_name("mpiexec"), "-n", "2") == [["1", alone], ["2", alone]]


FAILING = """
import os, sys, tpugen
from tpugen.runtime.backends.verilator import VerilatorBackend
pod, second = tpugen.Pod("v5e", 2, 4), os.environ["PMI_RANK"] == "1"
for method in ("write_hbm", "run_linked", "read_hbm"):
    working = getattr(VerilatorBackend, method)
    setattr(VerilatorBackend, method, (lambda *_: 1 / 0) if second else working)
    try:
        pod.all_reduce([[1], [2]])
    except Exception as error:
        sys.stdout.write(f"{type(error).__name__}: {error}\\n")
    setattr(VerilatorBackend, method, working)
assert pod.all_reduce([[1], [2]])[0] == 3
try:
    second or pod.barrier()
except tpugen.ToolError as error:
    sys.stdout.write(f"{error}\\n")
"""


@pytest.mark.parametrize("config", ["v5e-4"])
def test_a_rank_that_fails_or_ends_leaves_none_waiting(config):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-c", FAILING]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=900)
    failure = "ZeroDivisionError: division by zero"
    told = f"ToolError: MPI rank 1 failed with {failure}"
    assert sorted(printed.stdout.splitlines()) == [
        "MPI rank 1 has ended",
        *[told] * 3,
        *[failure] * 3,
    ]
