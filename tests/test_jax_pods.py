"""Sharded JAX on pods, against the same function unsharded on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import tpugen
from tpugen import InputError, Pod
from tpugen.cli import main
from tpugen.compiler.backend import order
from tpugen.compiler.passes import collectives
from tpugen.runtime.compare import compare

RANDOM = np.random.default_rng(0)
EXAMPLE = Path(__file__).parents[1] / "examples" / "train_gpt.py"


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def model(shape=(2, 2), chip="v5e", **options):
    return Pod(chip, shape, 4, "model", **options)


def sharded(function, pod, takes, gives=None, names=("x", "y"), **options):
    mesh = tpugen.jax.mesh(pod, names)
    takes, gives = jax.tree.map(lambda spec: NamedSharding(mesh, spec), (takes, gives))
    return tpugen.jax.jit(function, pod, in_shardings=takes, out_shardings=gives, **options)


def assert_close(got, want, tolerance=1e-4):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def kernels(jitted):
    ((version,),) = jitted._versions.values()
    return [label.kernel for label in version.program.compiled.program.labels]


def mlp(x, up, down):
    return (jnp.tanh(x @ up) @ down).var()


STEP, WEIGHTS = jax.value_and_grad(mlp, (1, 2)), (normal(8, 12), normal(12, 8), normal(8, 4))
CUTS = {
    "data": (P(("x", "y")), P(), P()),
    "fsdp": (P(("y", "x")), P(("y", "x")), P(("y", "x"))),
    "tensor": (P(), P(None, "y"), P("y")),
    "both": (P("x"), P("x", "y"), P("y", "x")),
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_step_is_the_same_however_it_is_cut(cut):
    step = sharded(STEP, pod := model(), CUTS[cut], (P(), CUTS[cut][1:]), precision="highest")
    assert_close(got := step(*WEIGHTS), STEP(*WEIGHTS))
    assert got[1][0].sharding.spec == CUTS[cut][1] and pod.stats.counters["sent_bytes"]


@pytest.mark.parametrize(
    ("config", "cut"),
    [("v5e-4", "both"), *(pytest.param("v4-4", x, marks=pytest.mark.regress) for x in CUTS)],
)
def test_the_rtl_has_the_models_bits(chip, cut, rough_hbm):
    pods = Pod(chip, (2, 2), hbm=rough_hbm), Pod(chip, (2, 2), backend="model")
    results = (jax.tree.leaves(sharded(STEP, pod, CUTS[cut])(*WEIGHTS)) for pod in pods)
    compare(*(dict(enumerate(map(np.asarray, leaves))) for leaves in results))
    assert pods[0].stats.cycles


FUNCTIONS = [
    lambda x, y: (x.max(0), x.argmin(), x.T, jnp.roll(x, 1, 0), x[1:].sum(), x[::-1, 1:] + 1),
    lambda x, y: (jnp.sort(x, 0), x.cumsum(1), lax.top_k(y, 2), (x > 0).any(1)),
    lambda x, y: (x[y.argmax(0)], x.at[y.argmax(1)].add(y), x.reshape(4, -1), jnp.hstack([x, y])),
    jax.grad(lambda x, y: jax.nn.log_softmax(x @ y.T)[:, 0].sum(), (0, 1)),
    lambda x, y: lax.scan(lambda h, row: (jnp.tanh(h @ y.T @ y / 9 + row), h.sum()), x, y),
    lambda x, y: lax.conv(x[None, None], y[None, None, :3, :3], (1, 1), "SAME"),
    lambda x, y: x * jax.random.uniform(jax.random.key(1), x.shape) + y.astype("bfloat16").min(0),
]
PODS = [((2, 2), "v5e"), ((3, 2), "v5e"), ((2, 2), "v4"), ((2, 3), "v5e"), ((1, 2), "v5e")]
SPECS = [P(), P("x"), P(None, "y"), P("x", "y"), P("y", "x"), P(("y", "x")), P(None, ("x", "y"))]
QUICK = (0, 1, 2, 3, 47, 53)


@pytest.mark.parametrize(
    "case", [pytest.param(n, marks=[pytest.mark.regress] * (n not in QUICK)) for n in range(105)]
)
def test_random_cuts_change_no_result(case, seed):
    random, function = np.random.default_rng([seed, case]), FUNCTIONS[case % len(FUNCTIONS)]
    pod, takes = model(*PODS[case % len(PODS)]), tuple(SPECS[n] for n in random.choice(7, 2))
    arguments = random.normal(size=(2, 12, 12)).astype(np.float32)
    jitted = sharded(function, pod, takes, precision="highest")
    assert_close(jitted(*arguments), jax.jit(function)(*arguments), 1e-3)


def test_shard_map_has_each_collective_along_each_axis():
    def own(x):
        return [
            (
                *(f(x, axis) for f in (lax.psum, lax.pmax, lax.pmin)),
                lax.all_gather(x, axis, tiled=True),
                lax.psum_scatter(x, axis, tiled=True),
                lax.all_to_all(x, axis, 0, 1, tiled=True),
                lax.ppermute(x, axis, [(0, 1)]),
                x + lax.axis_index(axis),
            )
            for axis in "xy"
        ]

    pod, x, both = model((3, 2)), RANDOM.integers(-99, 99, (3, 2, 6, 2), np.int32), P("x", "y")

    def with_axes(x):
        return jax.tree.map(lambda y: y[None, None], own(x[0, 0]))

    mapped = jax.shard_map(
        with_axes, mesh=tpugen.jax.mesh(pod, ("x", "y")), in_specs=both, out_specs=both
    )
    got = tpugen.jax.jit(mapped, pod)(x)
    for axis, results in enumerate(got):
        total, most, least, gathered, scattered, swapped, moved, counted = (
            np.moveaxis(np.asarray(y), axis, 0) for y in results
        )
        each = np.moveaxis(x, axis, 0)
        assert (total == each.sum(0)).all() and (most == each.max(0)).all()
        assert (least == each.min(0)).all() and (gathered == np.concatenate(each, 1)).all()
        assert (np.concatenate(scattered, 1) == each.sum(0)).all()
        assert (np.concatenate(swapped, 1) == np.concatenate(each, 2)).all()
        assert (moved[1] == each[0]).all() and not moved[::2].any()
        assert (each.T + np.arange(len(each)) == counted.T).all()


def test_a_constraint_is_kept_and_results_stay_on_their_chips():
    mesh = tpugen.jax.mesh(pod := model(), "x", 4)

    def doubled(x):
        return lax.with_sharding_constraint(2 * x, NamedSharding(mesh, P(None, "x")))

    jitted = tpugen.jax.jit(doubled, pod)
    y = jitted(jitted(x := normal(64, 64)))
    assert y.sharding.spec == P(None, "x") and pod.stats.host_bytes < x.nbytes / 4
    assert (y == 4 * x).all()


def test_a_sum_that_is_then_cut_is_a_reduce_scatter():
    pod, x, sent = model(), normal(4, 4096), []
    for gives in (P(), P(("x", "y"))):
        assert_close(sharded(lambda x: x.sum(0), pod, (P(("x", "y")),), gives)(x), x.sum(0))
        sent.append(pod.stats.counters["sent_bytes"])
    assert sent[0] == 2 * sent[1]


def test_arrays_that_a_function_has_captured_are_cut_too():
    w, x = jnp.asarray(normal(64, 64)), normal(4, 64)
    jitted = sharded(lambda x: x @ w, model(), (P("x", "y"),), precision="highest")
    assert_close(jitted(x), x @ w)


def test_small_collectives_are_merged():
    def sums(arrays):
        return [x.sum(0) for x in arrays]

    arrays, jitted = [normal(4, n) for n in range(1, 7)], sharded(sums, model(), (P("x"),), P())
    assert_close(jitted(arrays), sums(arrays))
    assert kernels(jitted).count("collective") == 1


@pytest.mark.parametrize(
    ("takes", "gives"),
    [
        ((P(None, "x"), P("x")), P()),
        ((P(None, "x"), P("x")), P("x")),
        ((P("x"), P(None, "x")), P(None, "x")),
        ((P("x"), P("x")), P("x")),
    ],
    ids=["all-reduce", "reduce-scatter", "gathered rows", "gathered weights"],
)
def test_a_collective_goes_in_pieces_with_its_product(takes, gives, monkeypatch):
    monkeypatch.setattr(collectives, "_CYCLES_IN_A_PIECE", 1)
    monkeypatch.setattr(collectives, "_SMALL", 0)
    a, b = (RANDOM.integers(-4, 4, shape).astype("f") for shape in ((32, 64), (64, 64)))
    jitted = sharded(jnp.dot, model(2), takes, gives, "x")
    assert (jitted(a, b) == a @ b).all() and kernels(jitted).count("collective") > 1


@pytest.mark.parametrize("config", ["v5e-4"])
@pytest.mark.parametrize("backend", ["model", pytest.param("fast", marks=pytest.mark.regress)])
def test_vector_work_runs_behind_products_between_collectives(chip, backend, monkeypatch):
    """The model checks for races, and counts no cycles. Every sum here is exact."""

    def gradients(x, up, down):
        return jax.grad(lambda up, down: (jax.nn.relu(x @ up) @ down * x).sum(), (0, 1))(up, down)

    def cycles():
        step = sharded(gradients, pod := Pod(chip, (2, 2), backend=backend), CUTS["data"])
        assert_close(step(*arrays), gradients(*arrays), 0)
        return pod.stats.cycles or tpugen.estimate(step, *arrays).cycles

    monkeypatch.setattr(collectives, "_SMALL", 0)
    arrays = [RANDOM.integers(-1, 2, (rows, 64)).astype("f") for rows in (1024, 64, 64)]
    hidden = cycles()
    monkeypatch.setattr(order, "in_phases", lambda *_: None)
    assert hidden < 0.97 * cycles()


def test_a_mesh_must_match_the_pod():
    with pytest.raises(InputError, match=r"axes \('x',\) does not match the pod, a 2x2"):
        tpugen.jax.mesh(model(), "x")
    cut = NamedSharding(tpugen.jax.mesh(model(2), "x"), P("x"))
    with pytest.raises(InputError, match="a mesh of 2 does not match the 2x2"):
        tpugen.jax.jit(jnp.sin, model(), in_shardings=cut)(normal(4))


SCRIPT = """
import sys, jax, numpy as np, tpugen
pod = tpugen.Pod("v5e", 2, 4)
cut = jax.NamedSharding(tpugen.jax.mesh(pod, "x"), jax.P("x"))
square = tpugen.jax.jit(lambda x: x @ x, pod, in_shardings=cut, out_shardings=cut)
y = square(square(np.array([[1.0, 1], [1, 0]])))
sys.stdout.write(f"{y.tolist()} {pod.stats.cycles}\\n")
"""


@pytest.mark.parametrize("config", [pytest.param("v5e-4", marks=pytest.mark.regress)])
def test_two_mpi_ranks_give_the_results_and_cycles_of_one(config):
    def run(*launcher):
        command = [*launcher, sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, text=True, timeout=900).splitlines()

    [alone] = run()
    assert alone.startswith("[[5.0, 3.0], [3.0, 2.0]]")
    assert run(Path(sys.executable).with_name("mpiexec"), "-n", "2") == [alone] * 2


@pytest.mark.regress
@pytest.mark.parametrize("how", ["", "data", "fsdp", "tensor", "fsdp-tensor", "experts"])
def test_the_gpt_learns_on_the_rtl_as_on_the_cpu(how):
    """The example fails unless it does."""
    options = ["--pod", "2x2", "--parallel", how] if how else []
    subprocess.run([sys.executable, EXAMPLE, *options], check=True, timeout=1500)


@pytest.mark.parametrize("config", ["v5e-4"])
def test_an_estimate_is_close_to_the_rtl(chip):
    pod = Pod(chip, (2, 2))
    step = sharded(STEP, pod, CUTS["both"])
    found = tpugen.estimate(step, *(jax.ShapeDtypeStruct(y.shape, y.dtype) for y in WEIGHTS))
    step(*WEIGHTS)
    assert found.method == "replay" and found.cycles == pytest.approx(pod.stats.cycles, rel=0.1)
    with pytest.raises(InputError, match="give a function from"):
        tpugen.estimate(STEP, *WEIGHTS)


def test_a_pod_too_big_to_simulate_is_estimated_from_a_function_or_a_file(tmp_path, capsys):
    pod = Pod("v5p", (8, 8, 8), 16)
    mesh, like = tpugen.jax.mesh(pod, ("x", "y", "z")), jax.ShapeDtypeStruct((512, 64), np.float32)
    takes, gives = NamedSharding(mesh, P(("x", "y", "z"))), NamedSharding(mesh, P())
    shardings = {"in_shardings": (takes,), "out_shardings": gives}
    found = tpugen.estimate(tpugen.jax.jit(lambda x: x.T @ x, pod, **shardings), like)
    assert sum(x.macs for x in found.layers) == 64 * 64

    lowered = jax.jit(lambda x: x.T @ x, **shardings).trace(like).lower(lowering_platforms=("tpu",))
    (path := tmp_path / "f.mlir").write_text(lowered.as_text())
    assert main(f"estimate v5p {path} --size 16 --pod 8x8x8 --json".split()) == 0
    assert json.loads(capsys.readouterr().out)["cycles"] == found.cycles
    assert main(f"estimate v5p {path} --size 16 --pod 8x8".split()) == 2
    assert "is for 512 chips" in capsys.readouterr().err
