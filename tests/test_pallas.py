"""Pallas's TPU kernels, JAX's own among them, against JAX's interpreter."""

import json
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import megablox, splash_attention
from jax.experimental.pallas.ops.tpu.all_gather import all_gather
from jax.experimental.pallas.ops.tpu.flash_attention import BlockSizes, flash_attention
from jax.experimental.pallas.ops.tpu.matmul import matmul
from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention

import tpugen
from tpugen import Device, HazardError, InputError, Pod
from tpugen.runtime.compare import compare

MODEL = Device("v5e", 4, "model")
LONG = pytest.mark.regress
RANDOM = np.random.default_rng(0)
ANY, SMEM = pl.BlockSpec(memory_space=pl.ANY), pl.BlockSpec(memory_space=pltpu.SMEM)


def normal(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def like(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def check(function, *arguments, device=MODEL, tolerance=1e-4, precision="highest", want=None):
    got = tpugen.jax.jit(function, device, precision=precision)(*arguments)
    with pltpu.force_tpu_interpret_mode():
        want = jax.jit(want or function)(*arguments)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        theirs = np.asarray(theirs, float)
        assert np.isfinite(theirs).all()
        np.testing.assert_allclose(ours.astype(float), theirs, atol=tolerance * abs(theirs).max())


def gradient(function, count):
    return jax.grad(lambda *x: (function(*x) ** 2).sum(), tuple(range(count)))


def splash(q, k, v):
    shape = q.shape[1], k.shape[1]
    masks = [splash_attention.CausalMask(shape), splash_attention.LocalMask(shape, (40, 3), 0)]
    mask = splash_attention.MultiHeadMask(masks)
    return splash_attention.make_splash_mha_single_device(mask)(q, k, v)


def grouped(a, b, sizes):
    return megablox.gmm(a, b, sizes, jnp.float32, (4, 4, 4))


flash = partial(flash_attention, causal=True, sm_scale=0.3)
GROUPS = normal(16, 10), normal(3, 10, 6), np.array([5, 0, 11], np.int32)
PAGES = np.array([13, 5], np.int32), np.array([[3, 1, 8, 0], [2, 7, 4, 5]], np.int32)
# Each has the size of the chip that its blocks need.
OF_JAX = {
    "matmul": (4, partial(matmul, block_shape=(4, 8), block_k=4), normal(8, 12), normal(12, 16)),
    "flash in one block": (
        4,
        partial(flash, block_sizes=BlockSizes(8, 16, 16, 2)),
        *normal(3, 2, 1, 16, 4),
    ),
    "flash": (16, flash, *normal(3, 1, 2, 256, 8)),
    "flash's gradient": (16, gradient(flash, 3), *normal(3, 1, 1, 256, 8)),
    "splash": (16, splash, *normal(3, 2, 256, 8)),
    "splash's gradient": (16, gradient(splash, 3), *normal(3, 2, 256, 8)),
    "grouped": (4, grouped, *GROUPS),
    "grouped's gradient": (4, gradient(grouped, 2), *GROUPS),
    "paged": (
        4,
        partial(paged_attention, pages_per_compute_block=2),
        *(normal(2, 4, 8), *normal(2, 2, 9, 4, 8), *PAGES),
    ),
}
QUICK = ("matmul", "flash in one block", "flash", "grouped", "paged")


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        pytest.param(name, chip, marks=[LONG] * (name not in QUICK or chip == "v4"))
        for name in OF_JAX
        for chip in ("v5e", "v4")
    ],
)
def test_jaxs_own_kernels_agree_with_its_interpreter(name, chip):
    size, *call = OF_JAX[name]
    check(*call, device=Device(chip, size, "model", {"vmem": "2 MiB"} if chip == "v4" else {}))


@pytest.mark.parametrize(("name", "config"), [(name, f"v5e-{x[0]}") for name, x in OF_JAX.items()])
def test_the_rtl_has_the_models_bits(name, chip, rough_hbm):
    same_on_the_rtl(chip, rough_hbm, *OF_JAX[name][1:])


def test_a_kernel_takes_the_highest_precision_however_it_is_spelt():
    """At any other, these rows would be scaled after the product, which changes the last bits."""
    kernel = as_kernel(lambda x, factors, w: [(x * factors) @ w])
    arrays = np.random.default_rng(0).normal(size=(3, 16, 16)).astype(np.float32)
    first, *others = (
        tpugen.jax.jit(kernel, MODEL, precision=x)(arrays[0], arrays[1, :, :1], arrays[2, :, :4])[0]
        for x in ("highest", "Highest", lax.Precision.HIGHEST)
    )
    assert all(np.array_equal(first, x) for x in others)


def test_bands_of_rows_take_turns_at_the_mxus():
    """At the default precision, the weights are normalised after their product too."""
    blocks, keys = BlockSizes(32, 128, 128, 1), 32
    q, k, v = normal(1, 1, 32, 4, dtype=jnp.bfloat16), *normal(2, 1, 1, 128, 4, dtype=jnp.bfloat16)

    def online(q, k, v):
        def step(i, state):
            peak, total, sums = state
            scores = q @ lax.select(i == 0, k[:keys], k[-keys:]).T
            weights = jnp.exp(scores - (new := jnp.maximum(peak, scores.max(1, keepdims=True))))
            fade = jnp.exp(peak - new)
            return (
                new,
                total * fade + weights.sum(1, keepdims=True),
                sums * fade + weights @ v[:keys],
            )

        return lax.fori_loop(0, 2, step, (jnp.full((32, 1), -99.0), jnp.zeros((32, 1)), 0 * q))

    check(partial(flash, block_sizes=blocks), q, k, v, tolerance=0.02, precision=None)
    check(as_kernel(online), *(x[0, 0].astype("f") for x in (q, k, v)), want=online)


def same_on_the_rtl(chip, hbm, function, *arguments):
    devices = Device(chip, hbm=hbm), Device(chip, backend="model")
    results = (jax.tree.leaves(tpugen.jax.jit(function, x)(*arguments)) for x in devices)
    compare(*(dict(enumerate(map(np.asarray, leaves))) for leaves in results))
    assert devices[0].stats.cycles


def as_kernel(function):
    """With every array whole in VMEM."""

    def call(*arrays):
        def kernel(*refs):
            results = function(*(x[...] for x in refs[: len(arrays)]))
            for ref, x in zip(refs[len(arrays) :], results, strict=True):
                ref[...] = x

        return pl.pallas_call(kernel, list(jax.eval_shape(function, *arrays)))(*arrays)

    return call


def reductions(x, _):
    axes = [0, 1, 2, (0, 1), (1, 2), (0, 2)]
    totals = [f(x, axis) for f in (jnp.sum, jnp.max) for axis in axes]
    return [
        *totals,
        x - x.mean(1, keepdims=True),
        x * x.min(),
        (x > 1).any(2),
        (x[0] * 0 + 2).sum(1),
    ]


def shapes(x, y):
    return (
        *(x.reshape(6, 5), x.reshape(5, 6), x.reshape(30), x.transpose(2, 0, 1), y.T, x[1, :, 2]),
        *(
            x[:, 1:, 1:4],
            jnp.concatenate([y, y[:, :2]], 1),
            jnp.stack([y, -y], 1),
            lax.pad(y, 2.0, [(1, -2, 0), (0, 3, 0)]),
            x + x[0],
        ),
        *(jnp.tile(y, (2, 2)), y.sum(1) + y[:, 0], y.max(1)[None] * y[:3, :1], jnp.roll(y, 2, 1)),
        *(lax.broadcasted_iota(jnp.int32, x.shape, axis) for axis in range(3)),
    )


def products(x, y):
    n = (y * 30).astype(jnp.int8)
    return (
        *(x @ y, y.T @ y, y @ y.T, x[0, 0] @ y, jnp.einsum("bik,bjk->bij", x, x)),
        *(jnp.dot(n, n.T, preferred_element_type=jnp.int32), jnp.ones((2, 5)) @ y),
    )


def functions(x, y):
    n = (y * 99).astype(jnp.int32)
    return (
        *(jax.nn.gelu(y), jax.nn.sigmoid(y), jnp.log(y * y), lax.rsqrt(abs(y)), jnp.floor(y * 3)),
        *(y**3, jnp.sign(y), jnp.round(y), (y.astype("bfloat16") * 3 + 1), jax.nn.softmax(x, 1)),
        *(n // 4, n % 8, n << 2, lax.shift_right_logical(n, 29), ~n, n.astype(jnp.int8), n > 3),
    )


def control(x, y):
    def step(i, state):
        a, b, peak, count = state
        return b + i, a * 0.5, jnp.maximum(peak, a.max(1)), count + 2

    state = lax.fori_loop(0, 3, step, (y, y * 2, jnp.zeros(5), 1))
    grown = lax.while_loop(lambda x: x.max() < 50, lambda x: x * 2, abs(y))
    picked = lax.switch((y.max() > 0).astype(int) + 1, [jnp.sin, jnp.cos, jnp.negative], y)
    return *state[:3], y + state[3], grown, picked, lax.cond(x.sum() > 99, jnp.exp, abs, y)


VALUES = {f.__name__: f for f in (reductions, shapes, products, functions, control)}


@pytest.mark.parametrize("name", VALUES)
def test_values_of_any_rank(name):
    check(as_kernel(VALUES[name]), normal(2, 3, 5), normal(5, 7), want=VALUES[name])


def test_bytes_shift_right_within_their_own_width():
    def shifts(x):
        return lax.shift_right_logical(x, np.int8(1)), lax.shift_right_arithmetic(
            x.astype("uint8"), np.uint8(1)
        )

    check(as_kernel(shifts), np.int8([[-1, -128, 5, 127]]), want=shifts)


@pytest.mark.parametrize("reduce", [lax.reduce_or, lax.reduce_and])
def test_a_bitwise_reduction_of_integers_is_refused(reduce):
    with pytest.raises(InputError, match="only for bools"):
        tpugen.jax.jit(as_kernel(lambda x: [reduce(x, (0,))]), MODEL)(np.int32([[1], [2]]))


def overwriting(x_ref, o_ref, spare):
    """Values keep what they read."""
    spare[...] = x_ref[...]
    old, doubled = spare[...], spare[...] * 2
    spare[...] = old + 1

    @pl.when(pl.program_id(0) == 1)
    def _():
        spare[1:3, 1::2] = doubled[:2, :3]

    @pl.loop(0, 4)
    def _(i):
        spare[pl.ds(i, 1), :] += old[:1]

    o_ref[...] = spare[...] * old - doubled


def ragged(x):
    block = pl.BlockSpec((4, 6), lambda i, j: (i, j))
    return pl.pallas_call(
        overwriting,
        x,
        grid=(3, 2),
        in_specs=[block],
        out_specs=block,
        scratch_shapes=[pltpu.VMEM((4, 6), jnp.float32)],
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "parallel")),
    )(x)


def aliased(order, x):
    def kernel(order, x_ref, o_ref):
        o_ref[...] = x_ref[...] * order[pl.program_id(0)]

    block = pl.BlockSpec((None, 2, 4), lambda i, order: (order[i], 0, 0))
    grid = pltpu.PrefetchScalarGridSpec(1, (2,), [block], block)
    return pl.pallas_call(kernel, x, grid_spec=grid, input_output_aliases={1: 0})(order, x), x


def with_scalars(gain, x):
    def kernel(gain, x_ref, o_ref, count):
        a, b, c = (gain[n] for n in range(3))
        o_ref[...] = (x_ref[...] * a + b) * c
        count[0], count[1] = (x_ref[...] > 0).astype(jnp.int32).sum(), a.astype(jnp.int32) % 5

    results = x, like(2, dtype=np.int32)
    specs = {"in_specs": [SMEM, pl.BlockSpec()], "out_specs": [pl.BlockSpec(), SMEM]}
    return pl.pallas_call(kernel, results, **specs)(gain, x)


def by_hand(x, *, waits=True):
    def kernel(x_hbm, o_hbm):
        def body(slots, arrived, left):
            def fetch(i):
                return pltpu.make_async_copy(x_hbm.at[i], slots.at[i % 2], arrived.at[i % 2])

            fetch(0).start()

            @pl.loop(0, 3)
            def _(i):
                pl.when(i < 2)(lambda: fetch(i + 1).start())
                if waits:
                    fetch(i).wait()
                slots[i % 2] = slots[i % 2] + 1
                pltpu.async_copy(slots.at[i % 2], o_hbm.at[2 - i], left).wait()

        dma = pltpu.SemaphoreType.DMA
        pl.run_scoped(body, pltpu.VMEM((2, 4, 6), jnp.float32), dma((2,)), dma)

    return pl.pallas_call(kernel, x, in_specs=[ANY], out_specs=ANY)(x)


def summed(x):
    def kernel(x_ref, o_ref):
        pl.when(pl.program_id(0) == 0)(lambda: o_ref.__setitem__(..., jnp.zeros_like(o_ref)))
        o_ref[...] += x_ref[...] * pl.num_programs(0)

    spec = pl.BlockSpec((2, 4), lambda i: (i, 0))
    return pl.pallas_call(kernel, like(2, 4), grid=(3,), in_specs=[spec])(x)


CALLS = {
    "ragged": (ragged, normal(10, 11)),
    "aliased": (aliased, np.array([3, 1], np.int32), normal(4, 2, 4)),
    "scalars": (with_scalars, np.float32([7, 0.5, -2]), normal(3, 5)),
    "by hand": (by_hand, normal(3, 4, 6)),
    "vmap": (jax.vmap(summed), normal(2, 6, 4)),
    "in a loop": (lambda x: lax.fori_loop(0, 3, lambda _, x: by_hand(x) * 2, x), normal(3, 4, 6)),
    "int8": (
        partial(matmul, block_shape=(4, 4), block_k=8, out_dtype=jnp.int32),
        *RANDOM.integers(-128, 128, (2, 16, 16), np.int8),
    ),
}


@pytest.mark.parametrize("chip", ["v5e", "v4"])
@pytest.mark.parametrize("name", CALLS)
def test_grids_refs_and_copies(name, chip):
    check(*CALLS[name], device=Device(chip, 4, "model"))


@LONG
@pytest.mark.parametrize("config", ["v5e-4", "v4-4"])
@pytest.mark.parametrize("name", [*CALLS, *VALUES])
def test_those_have_the_same_bits_on_the_rtl(name, chip, rough_hbm):
    call = CALLS.get(name) or (as_kernel(VALUES[name]), normal(2, 3, 5), normal(5, 7))
    same_on_the_rtl(chip, rough_hbm, *call)


@pytest.mark.parametrize("memory", [pltpu.VMEM, pl.ANY])
@pytest.mark.parametrize(
    ("config", "shape", "backend"),
    [("v5e-4", 4, "model"), ("v5e-4", (3, 2), "model"), ("v5e-4", 4, "fast"), ("v4-4", 4, "fast")],
)
def test_an_all_gather_between_other_collectives(chip, shape, backend, memory):
    pod, x = Pod(chip, shape, backend=backend), RANDOM.integers(-9, 9, (24, 4)).astype("f")
    mesh = tpugen.jax.mesh(pod, "xy"[: np.size(shape)].replace("", " ").split())
    gather = partial(all_gather, mesh=mesh, axis_name="x", memory_space=memory)

    def twice(x):
        y = lax.with_sharding_constraint(gather(x) * 2, jax.NamedSharding(mesh, jax.P("x")))
        return gather(y + y.sum())

    assert (tpugen.jax.jit(twice, pod)(x) == 2 * x + 2 * x.sum()).all()


def test_a_sum_of_products_stays_in_the_accumulators():
    function, a = partial(matmul, block_shape=(4, 4), block_k=4), normal(4, 16)
    text = tpugen.disassemble(tpugen.jax.jit(function, MODEL)._program(a, a.T).text)
    assert "set accumulate" in text


def line_of(text):
    lines = Path(__file__).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.strip().startswith(text))


def test_a_missing_wait_is_a_race_that_names_both_lines():
    lines = line_of("slots[i % 2] = slots"), line_of("fetch(0).start()")
    with pytest.raises(
        HazardError,
        match="(?s)race.*slots at test_pallas.py:{}.*x_hbm and slots at test_pallas.py:{}".format(
            *lines
        ),
    ):
        tpugen.jax.jit(partial(by_hand, waits=False), MODEL)(normal(3, 4, 6))


def test_a_kernel_that_overfills_vmem_is_refused_with_its_refs():
    device, a = Device("v5e", 4), normal(256, 256)
    with pytest.raises(InputError, match=r"matmul.py:\d+.*VMEM.*x_tile_ref: 2 x 64 KiB"):
        tpugen.jax.jit(partial(matmul, block_shape=(128, 128), block_k=128), device)(a, a)
    assert device._session is None


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda x: [jnp.cumsum(x, 1)], "cumsum"),
        (lambda x: [x.astype(jnp.float16).astype(x.dtype)], "the type float16"),
        (lambda x: [x.astype(int) // 3], "power of two.*div at"),
    ],
)
def test_what_is_lacking_is_named_with_its_line(function, what):
    device, line = Device("v5e", 4), function.__code__.co_firstlineno
    with pytest.raises(InputError, match=f"{what}.*test_pallas.py:{line}"):
        tpugen.jax.jit(as_kernel(function), device)(normal(2, 4))
    assert device._session is None


def test_ragged_paged_attention_is_refused_by_name():
    function = partial(ragged_paged_attention, num_kv_pages_per_block=2, num_queries_per_block=8)
    counts = [np.int32(x) for x in ([7], [[0, 1]], [0, 7], [1])]
    with pytest.raises(InputError, match="not supported"):
        tpugen.jax.jit(function, MODEL)(normal(8, 2, 128), normal(2, 4, 2, 128), *counts)


def test_an_index_out_of_range_is_named():
    with pytest.raises(InputError, match="out of range"):
        tpugen.jax.jit(aliased, MODEL)(np.int32([1, 4]), normal(4, 2, 4))


@pytest.mark.parametrize("config", ["v5e-4"])
def test_a_trace_has_the_named_scopes(chip, tmp_path):
    def scoped(x):
        with jax.named_scope("squaring"):
            return [x @ x]

    device = Device(chip, trace=True)
    tpugen.jax.jit(as_kernel(scoped), device)(normal(8, 8))
    tpugen.save_trace(device, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any("kernel/squaring" in x["name"] for x in events)
    assert any(x.name.endswith("/squaring") and x.macs for x in device.stats.layers)
