"""``tpugen.jax.jit`` on one chip, against JAX on the CPU."""

import copy
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tpugen
from tpugen import ChipFault, Device, InputError, ToolError
from tpugen.compiler.frontends.stablehlo import partitioning
from tpugen.runtime.compare import compare

MODEL = Device("v5e", 4, "model")
LONG = pytest.mark.regress
RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def plain(x):
    x = jnp.asarray(x)
    return np.asarray(jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x)


def check(function, *arguments, device=MODEL, tolerance=1e-4, precision="highest"):
    got = tpugen.jax.jit(function, device, precision=precision)(*arguments)
    want = jax.jit(function)(*arguments)
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = plain(ours), plain(theirs)
        if jnp.issubdtype(theirs.dtype, jnp.floating):
            close = {"rtol": tolerance, "atol": tolerance}
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), **close)
        else:
            np.testing.assert_array_equal(ours, theirs)
    return got


def kernels(function, *arguments, device=MODEL):
    (jitted := tpugen.jax.jit(function, device))(*arguments)
    ((version,),) = jitted._versions.values()
    return [label.kernel for label in version.program.compiled.program.labels]


def cnn(w, x):
    layout = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, w[0], (2, 1), "SAME", None, (1, 1), layout)
    y = lax.reduce_window(jnp.tanh(y), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 1, 1), "SAME")
    y = lax.conv_general_dilated(y, w[1], (1, 1), "SAME", None, (1, 2), layout, 2)
    return (y**2).mean()


def rnn(w, xs):
    def step(h, x):
        return (h := jnp.tanh(h @ w + x)), h.sum(-1)

    return lax.scan(step, jnp.zeros_like(xs[0]), xs)[1].var()


def collatz(n):
    def step(state):
        n, count = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def scatters(x, ids, y):
    return (
        x.at[ids].set(y),
        x.at[ids[:1]].set(y[:1]),
        x.at[ids].add(y),
        x.at[ids, 1:3].max(y[:, :2]),
        x.at[ids].subtract(y),
        x.at[ids].apply(jnp.sin),
        x.at[ids + 50].set(y),
        x.at[ids].get(mode="fill", fill_value=7),
        jax.vmap(lambda row, i: row.at[i].mul(2))(x[:4], ids),
        jnp.take_along_axis(x[:4], ids[:, None] % 4, 1),
    )


def slices(x, i):
    return (
        lax.dynamic_slice(x, (i, 1, i), (2, 2, 3)),
        lax.dynamic_update_slice(x, -x[:, :1], (0, i, 0)),
        lax.dynamic_update_slice(x, -x[:2, :2, :2], (i, 1, i)),
        lax.dynamic_update_slice(x, -x[:1, :1, :1], (i, 9, i)),
        jax.vmap(lambda j: lax.dynamic_slice_in_dim(x[0], j, 2, 1))(i + jnp.arange(3)),
        lax.pad(x, 1.5, [(1, -1, 0), (-2, 1, 2), (0, 0, 1)]),
    )


def bits(x, n):
    floats = (jnp.bfloat16, jnp.float16)
    return (
        [lax.bitcast_convert_type(x.astype(dtype), jnp.int16) for dtype in floats],
        [lax.bitcast_convert_type(n.astype(jnp.uint16) & 0xBFFF, dtype) for dtype in floats],
        lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.uint8)[:, ::-1], jnp.int32),
        [f(n.astype(t)) for f in (lax.clz, lax.population_count) for t in ("int8", "uint32")],
        [(x * 99).astype(dtype) for dtype in ("int8", "uint8", "int16", "uint32", "bool")],
        (n // (n % 3), lax.rem(n, n % 3), lax.shift_right_logical(n, n % 40)),
    )


def draws(seed):
    key, other = jax.random.split(jax.random.key(seed))
    return (
        jax.random.fold_in(key, 7),
        jax.random.bits(key, (5,)),
        jax.random.uniform(other, (3, 2), jnp.bfloat16),
        jax.random.normal(other, (6,)),
    )


def picks(key):
    return (
        jax.random.permutation(key, 9),
        jax.random.categorical(key, jnp.arange(12.0).reshape(3, 4) / 9),
        jax.random.randint(key, (4,), -5, 1000),
        jax.random.bernoulli(key, 0.3, (7,)),
    )


def orders(x):
    return (
        (x.argmax(1), x.argmin(0), jnp.argsort(x[0], descending=True), lax.top_k(x, 2)),
        (lax.sort((x.round(), -x, x), num_keys=2), x.cumsum(1), lax.cummax(x, 0, reverse=True)),
        lax.reduce(x, 0.0, lambda a, b: jnp.sqrt(a * a + b * b), (1,)),
    )


IDS, TIES = np.array([3, 9, -1, 0]), np.array([[1, 2, 2, np.nan, 0], [3, 3, -1, -1, 2.5]], "f")
PROGRAMS = {
    "cnn": (jax.value_and_grad(cnn), [normal(3, 3, 2, 4), normal(2, 2, 2, 6)], normal(2, 6, 5, 2)),
    "rnn": (jax.value_and_grad(rnn, (0, 1)), normal(4, 4), normal(5, 2, 4)),
    "collatz": (jax.vmap(collatz), np.array([1, 6, 3])),
    "switch": (lambda i, x: lax.switch(i, [jnp.sin, jnp.exp, jnp.cbrt], x), 5, normal(3)),
    "fori": (lambda n, x: lax.fori_loop(2, n, lambda i, x: x.at[i].add(x[i - 1]), x), 5, normal(6)),
    "scatters": (scatters, normal(6, 4), IDS, normal(4, 4)),
    "slices": (slices, normal(3, 4, 5), 2),
    "bits": (bits, normal(9) * 10.0 ** np.arange(-7, 2), RANDOM.integers(-(2**31), 2**31, 9)),
    "draws": (draws, 3),
    "picks": (picks, jax.random.key(5)),
    "orders": (orders, TIES),
    "long sort": (partial(jnp.argsort, axis=0), normal(70, 2).round()),
    "products": (
        lambda a, b: (
            jnp.einsum("abc,dcb->da", a, a),
            jnp.einsum("abc,ab,ad->dca", a, a[..., 0], a[:, 0]),
            lax.dot(b, b.T, preferred_element_type=jnp.int32),
            b @ b.T,
            jnp.outer(a[0, 0], a[1, 1]),
        ),
        normal(2, 3, 3),
        RANDOM.integers(-128, 128, (3, 5), np.int8),
    ),
    "special": (
        lambda x: (
            jax.nn.gelu(x, False),
            jax.scipy.special.gammaln(x * x),
            jnp.arctan2(x, x[::-1]),
        ),
        normal(7),
    ),
    "nothing": (lambda x, unused: ({"a": x[:0], "b": x}, 3, None), normal(2), normal(3)),
}
QUICK = ("rnn", "collatz", "scatters", "slices", "draws", "orders", "products", "nothing")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[LONG] * (x not in QUICK)) for x in PROGRAMS]
)
def test_results_are_jaxs(name):
    check(*PROGRAMS[name])


@pytest.mark.parametrize(
    ("name", "config"),
    [("rnn", "v5e-4"), *(pytest.param(name, "two-ports", marks=LONG) for name in PROGRAMS)],
)
def test_the_rtl_has_the_models_bits(name, chip, rough_hbm):
    function, *arguments = PROGRAMS[name]
    devices = Device(chip, hbm=rough_hbm), Device(chip, backend="model")
    results = (jax.tree.leaves(tpugen.jax.jit(function, x)(*arguments)) for x in devices)
    compare(*(dict(enumerate(map(plain, leaves))) for leaves in results))
    assert devices[0].stats.cycles


def by_hand(q, k, v, mask):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / jnp.sqrt(q.shape[-1])
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e9))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


def with_matmuls(q, k, v, mask):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.softmax(q @ k.mT * 0.5 + (1 - np.tri(6)) * -1e9) @ v


def from_flax(q, k, v, mask):
    from flax import linen

    return linen.dot_product_attention(q, k, v, mask=mask)


ATTENTIONS = {
    "by hand": by_hand,
    "matmuls": with_matmuls,
    "jax.nn": lambda q, k, v, mask: jax.nn.dot_product_attention(q, k, v, mask=mask),
    "grouped": lambda q, k, v, mask: jax.nn.dot_product_attention(
        q, k[:, :, :2], v[:, :, :2], is_causal=True
    ),
    "flax": from_flax,
}


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_fuses(name, dtype):
    mask = RANDOM.random((2, 1, 6, 6)) < 0.7
    mask[0, 0, 2] = False
    arguments = *(normal(2, 6, 4, 4, dtype=dtype) for _ in "qkv"), mask
    check(ATTENTIONS[name], *arguments, tolerance=0.04, precision=None)
    names = kernels(ATTENTIONS[name], *arguments)
    assert names.count("attention") == 1 and "matmul" not in names


def test_arrays_that_a_function_has_captured_are_constants():
    w, v = jnp.asarray(normal(64, 64)), normal(64, 64)
    check(lambda x: x @ w @ jax.jit(lambda y: y + v)(w), normal(2, 64), tolerance=1e-3)


def test_a_product_may_ask_for_all_of_fp32():
    def products(a):
        return a @ a, jnp.dot(a, a, precision="highest")

    rough, exact = tpugen.jax.jit(products, MODEL)(a := normal(9, 9))
    assert abs(exact - a @ a).max() < 1e-5 < 1e-3 < abs(rough - a @ a).max()


def test_a_scan_stays_a_loop():
    counts = [len(kernels(rnn, normal(4, 4), normal(n, 1, 4))) for n in (3, 40)]
    assert counts[0] == counts[1]


def test_it_compiles_once_for_each_set_of_shapes_and_static_values():
    traces = []

    def scaled(x, times, *, power=1):
        traces.append((x.shape, times, power))
        return x**power * times

    jitted = tpugen.jax.jit(scaled, MODEL, static_argnames=["times", "power"])
    for x in (np.ones(3), np.zeros(3), np.ones(4)):
        assert (jitted(jitted(x, 2), 2) == 4 * x).all()
    assert (jitted(np.full(3, 3.0), times=5, power=2) == 45).all()
    assert traces == [((3,), 2, 1), ((4,), 2, 1), ((3,), 5, 2)]
    assert [len(x) for x in jitted._versions.values()] == [1, 1, 1]


def test_results_stay_on_the_chip_and_donations_are_updated_in_place():
    def step(cache, at, x):
        return lax.dynamic_update_slice(cache, x, (at, 0))

    jitted, x = tpugen.jax.jit(step, MODEL, donate_argnums=0), np.ones((1, 8), np.float32)
    first = cache = jitted(np.zeros((64, 8)), 0, x)
    for at in (1, 2):
        cache = jitted(cache, at, x)
    assert MODEL.stats.host_bytes == 4 + x.nbytes and MODEL.stats.hbm_bytes < 1000
    assert first.is_deleted() and cache.sum() == 24
    with pytest.raises(InputError, match="donated"):
        np.asarray(first)


def test_a_result_works_as_an_array_on_the_host():
    total, x = tpugen.jax.jit(lambda x: (x.sum(), x), MODEL)(np.arange(3.0))
    assert (float(total), f"{total:.1f}", str(total), total.item()) == (3, "3.0", "3.0", 3)
    total += 1
    assert total == 4 and len(x) == 3 and list(x) == x.tolist() == [0, 1, 2]
    assert jnp.dot(jnp.asarray(x), x[::-1]) == 1 and (copy.deepcopy(x) == x).all()
    assert jax.grad(tpugen.jax.jit(jnp.sin, MODEL))(0.0) == 1


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda x: jnp.fft.fft(x).real, "the type complex<f32>.*fft: fft"),
        (lambda x: jnp.linalg.eigh(x)[0], "eigh"),
        (lambda x: jnp.linalg.cholesky(x), "cholesky"),
        (lambda x: jax.debug.print("{}", x), "debug"),
    ],
)
def test_what_is_lacking_is_named_with_its_line(function, what):
    with pytest.raises(
        InputError, match=f"(?s){what}.*test_jax.py:{function.__code__.co_firstlineno}"
    ):
        tpugen.jax.jit(function, MODEL)(normal(2, 2))


def test_a_loop_that_never_ends_is_named():
    endless = tpugen.jax.jit(
        partial(lax.while_loop, lambda x: x > 0, jnp.abs), MODEL, max_cycles=900
    )
    with pytest.raises(ChipFault, match=r"The loop 'while at test_jax.py:\d+'"):
        endless(1.0)


def test_an_interface_that_has_moved_is_one_message(monkeypatch):
    partitioning._client.cache_clear()
    monkeypatch.delattr("jaxlib.xla_client.make_cpu_client")
    with pytest.raises(ToolError, match=r"has moved in JAX 0\.\d+.*make_cpu_client.*install a"):
        tpugen.jax.mesh(MODEL, "x")


def test_tpugen_alone_imports_no_extra():
    code = "import sys, tpugen; sys.exit(bool({'jax', 'torch', 'litex'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_scan_over_layers_reads_each_ones_weights_once():
    def layers(x, weights):
        return jax.lax.scan(lambda y, w: (jnp.tanh(y @ w), None), x, weights)[0]

    weights = jnp.asarray(np.random.default_rng(0).standard_normal((5, 64, 64)) / 8, jnp.bfloat16)
    device, x = tpugen.Device("v5e", 4, "model", {"vmem": "8 KiB"}), weights[0, :1]
    got = np.asarray(tpugen.jax.jit(layers, device)(x, weights), np.float32)
    np.testing.assert_allclose(got, np.asarray(layers(x, weights), np.float32), atol=0.01)
    assert device.stats.hbm_bytes < 1.3 * weights.nbytes
