"""The language, on the model, which refuses any race that the placed waits would leave."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpugen import Device, load_chip, load_program, ops, to_elf
from tpugen import lang as tl

CHIP = load_chip("v5e", 4)
X = np.arange(-30, 33, dtype=np.int32).reshape(7, 9)


def apply(body, x=X, dtype="int32", shape=None, chip=CHIP):
    p = tl.ProgramBuilder(chip)
    source = p.input("x", x.dtype.name, x.shape)
    p.call(body, inputs=[source], outputs=[p.output("y", dtype, shape or x.shape)])
    return Device(chip, backend="model").execute(p.build(), {"x": x})["y"]


def assign(formula):
    def body(x, y):
        y[...] = formula(x[...])

    return body


_BINARY = [
    lambda n, a, b: a + b,
    lambda n, a, b: a - b,
    lambda n, a, b: a * b,
    lambda n, a, b: a ^ b >> 3,
    lambda n, a, b: n.maximum(a, b),
    lambda n, a, b: n.where(a <= b, a, 7 - b),
    lambda n, a, b: n.where((a != b) & ~(a > 5), -a, abs(b)),
    lambda n, a, b: a + (b.max(1, keepdims=True) if n is np else b.max(1)),
    lambda n, a, b: a - (b.min(0, keepdims=True) if n is np else b.min(0)),
    lambda n, a, b: b + (a if n is np else tl.keep(a)),
]


@given(
    st.lists(
        st.tuples(st.sampled_from(_BINARY), st.integers(0, 99), st.integers(0, 99)), max_size=14
    )
)
def test_any_formula_is_scheduled_correctly(steps):
    def formula(n, x):
        values = [x, x + 1]
        for operation, i, j in steps:
            values.append(operation(n, values[~(i % len(values))], values[j % len(values)]))
        return sum(values[-8:], start=x)

    assert (apply(assign(lambda x: formula(tl, x))) == formula(np, X)).all()


@pytest.mark.parametrize(
    ("dtype", "numpy"),
    [
        ("bf16", ml_dtypes.bfloat16),
        ("fp8_e4m3", ml_dtypes.float8_e4m3fn),
        ("fp8_e5m2", ml_dtypes.float8_e5m2),
        ("int8", np.int8),
        ("uint8", np.uint8),
    ],
)
def test_conversions(dtype, numpy):
    x = np.float32(X * 7.3)
    want = x.astype(np.int32).astype(numpy) if "int" in dtype else x.astype(numpy)
    assert apply(assign(lambda x: x.astype(dtype)), x, dtype).tobytes() == want.tobytes()
    assert (
        apply(assign(lambda x: x.astype(dtype) * 1.0), x, "float32") == want.astype(np.float32)
    ).all()
    if dtype != "bf16":
        largest = (np.iinfo if "int" in dtype else ml_dtypes.finfo)(numpy).max
        assert (
            apply(assign(lambda x: (x * 1e4).astype(dtype, saturate=True)), x, dtype).max()
            == largest
        )


def test_slices_and_writing_in_place():
    def body(x, y):
        y[...] = x[...]
        y[1:] = y[:6] * 2
        y[:, 4:] = y[:, 4:] - y[0, 4:]

    want = np.vstack([X[:1], X[:6] * 2])
    want[:, 4:] -= want[:1, 4:].copy()
    assert (apply(body) == want).all()


@pytest.mark.parametrize("buffers", [1, 2, 3])
@pytest.mark.parametrize("cores", [1, 3])
def test_a_ragged_grid_with_a_sum_over_its_last_axis(buffers, cores):
    device = Device("v1", 4, "model", {"cores": cores})
    p = tl.ProgramBuilder(device.chip)

    def body(x, total):
        with tl.when(tl.program_id(1) == 0):
            total[...] = tl.program_id(0)
        total[...] = total[...] + x[...].sum()

    out = tl.Block(p.output("y", "int32", (7, 1)), (2, 1), lambda i, j: (i, 0))
    inputs = [tl.Block(p.input("x", "int32", X.shape), (2, 4))]
    p.call(body, grid=(4, 3), inputs=inputs, outputs=[out], parallel=[0], buffers=buffers)
    assert (device.execute(p.build(), {"x": X})["y"][:, 0] == X.sum(1) + np.arange(7) // 2).all()
    assert device.stats.counters["hbm_write_bytes"] == 28


def test_kernels_link_loop_and_survive_their_file(tmp_path):
    device = Device("v4", 4, "model")
    p = tl.ProgramBuilder(device.chip)
    total, rows = p.state("total", "int32", (9,)), p.constant(X)
    with p.loop(7) as i:
        ops.elementwise(p, lambda total, row: total * 2 + row, total, rows[i], out=total)
    (tmp_path / "program").write_bytes(to_elf(p.build()))
    result = device.execute(load_program(tmp_path / "program"), {"total": np.zeros(9, int)})
    assert (result["total"] == 2 ** np.arange(6, -1, -1) @ X).all()


def too_much_vmem(x, y):
    y[...] = tl.scratch("int32", 9999, 9999)[...]


def a_type_that_the_chip_lacks(x, y):
    y[...] = tl.rint(x[...] * 0.5)


def a_product_that_the_chip_lacks(x, y):
    y[...] = tl.dot(x[...], x[...])


def out_of_bounds(x, y):
    y[...] = x[:8]


def shapes_that_differ(x, y):
    y[...] = x[:3] + x[:4]


def python_control_flow(x, y):
    y[...] = 1 if x[...] > 0 else 0


def a_stale_value(x, y):
    x[...], y[...] = 0, x[...] + 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (too_much_vmem, "of VMEM, and the chip has 64 KiB"),
        (a_type_that_the_chip_lacks, "v1 has no float"),
        (a_product_that_the_chip_lacks, "cannot multiply int32"),
        (out_of_bounds, "out of bounds for an extent of 7"),
        (shapes_that_differ, "3 and 4 do not match"),
        (python_control_flow, "use where"),
        (a_stale_value, "overwritten"),
    ],
)
def test_a_mistake_is_refused_with_its_line(body, message):
    line = body.__code__.co_firstlineno + 1
    with pytest.raises(
        tl.KernelError, match=rf"test_lang.py:{line}: .*{message}.*, in `.*y\[\.\.\.\] = "
    ):
        apply(body, chip=load_chip("v1", 4))


def test_a_bad_call_is_refused_with_its_line_and_changes_nothing():
    p = tl.ProgramBuilder(load_chip("v1", 4))
    x, y, copy = p.input("x", "int32", X.shape), p.output("y", "int32", X.shape), assign(abs)
    rows = tl.Block(x, (2, 9), lambda i: (i, 0))
    for mistake, message in [
        (
            lambda: p.call(copy, grid=(5,), inputs=[rows], outputs=[y]),
            r"step \(4,\).* out of bounds",
        ),
        (
            lambda: p.call(copy, grid=(4,), inputs=[rows], outputs=[y], parallel=[0]),
            "ignores axis 0",
        ),
        (lambda: p.call(lambda x, y: x, inputs=[x], outputs=[y]), "does not write"),
        (lambda: ops.softmax(p, x), "v1 has no float"),
        (lambda: x[7], "out of bounds"),
        (lambda: x[:, :4].reshape(28), "cannot view"),
    ]:
        with pytest.raises(tl.KernelError, match=f"test_lang.py:.*{message}"):
            mistake()
    p.call(copy, inputs=[x], outputs=[y])
    assert (Device(p.chip, backend="model").execute(p.build(), {"x": X})["y"] == abs(X)).all()


def over_a_grid(body):
    p = tl.ProgramBuilder(CHIP)
    x, y = (
        tl.Block(make(n, "int32", X.shape), (2, 4)) for make, n in [(p.input, "x"), (p.output, "y")]
    )
    p.call(body, grid=(4, 3), inputs=[x], outputs=[y])
    return Device(CHIP, backend="model").execute(p.build(), {"x": X})["y"]


@pytest.mark.parametrize(
    "formula",
    [
        lambda n, i, x: i + x,
        lambda n, i, x: i * x - (i - x),
        lambda n, i, x: (i < x) & (i != 2),
        lambda n, i, x: n.where(i == 1, x, -i),
        lambda n, i, x: n.where(i >= 2, x, i // 2 + (1 & i)),
        lambda n, i, x: n.where(i > 2, 1 << (x & 7), i % 2),
        lambda n, i, x: ~n.where(x > 0, x > 5, x < -5),
        lambda n, i, x: ~((x > 0) & True),
        lambda n, i, x: n.rint(x + (1 << 30)),
        lambda n, i, x: abs(x + 0.5) / 0 > 1e38,
    ],
)
def test_program_ids_and_masks_combine_as_in_numpy(formula):
    with np.errstate(divide="ignore"):
        want = formula(np, np.arange(7)[:, None] // 2, X)
    assert (over_a_grid(assign(lambda x: formula(tl, tl.program_id(0), x))) == want).all()


def test_an_index_of_one_element_broadcasts():
    assert (apply(assign(lambda x: x + tl.iota(1, 0) + tl.iota(1, 1))) == X).all()


def test_a_ragged_edge_does_not_shorten_a_full_value():
    def rides(x, y):
        full = tl.iota(4, 1) + 1
        total = full.sum()
        y[...] = tl.keep(x[...].max(0) + full) * 0 + total

    def is_written_first(x, y):
        y[...] = full = tl.iota(2, 0) + tl.iota(4, 1)
        y[...] = full.sum(0).sum(1) - 6

    assert (over_a_grid(rides) == 10).all()
    assert (over_a_grid(is_written_first) == 10).all()


def test_a_table_of_masks():
    table = assign(lambda x: tl.lookup(tl.iota(256, 0) < 9, x) + 0)
    assert (apply(table) == (X & 255 < 9)).all()


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (lambda p, x: ops.transpose(p, x, out=x), lambda x: x.T),
        (lambda p, x: ops.matmul(p, x, x, out=x), lambda x: x @ x),
        (lambda p, x: ops.relu(p, x[::-1], out=x), lambda x: x[::-1]),
        (
            lambda p, x: ops.elementwise(p, lambda a, b: a - b, x, x[..., 0], out=x),
            lambda x: x - x[:, 0],
        ),
        (
            lambda p, x: ops.reduce(p, "sum", x.permute(1, 0), 0, out=x[0]),
            lambda x: np.vstack([x.sum(1), x[1:]]),
        ),
    ],
)
def test_the_library_writes_over_its_inputs(kernel, formula):
    p, x = tl.ProgramBuilder(CHIP), np.random.default_rng(0).integers(0, 9, (30, 30)) * 1.0
    kernel(p, p.state("x", "float32", x.shape))
    assert (Device(CHIP, backend="model").execute(p.build(), {"x": x})["x"] == formula(x)).all()


def test_padding_never_wins_in_a_type_without_infinity():
    p, x = tl.ProgramBuilder(CHIP), np.full((1, 2, 2, 1), -3, ml_dtypes.float8_e4m3fn)
    out = p.output("y", "float32", x.shape)
    ops.pool2d(p, "max", p.input("x", "fp8_e4m3", x.shape), 2, out, padding=1)
    assert (Device(CHIP, backend="model").execute(p.build(), {"x": x})["y"] == -3).all()


def sums_of_two_shapes(x):
    sums, x = tl.Accumulator(), x.astype("bf16")
    sums.add(x, x, accumulate=0, transpose_b=True)
    sums.add(tl.transpose(x), x)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x < 2**31, "too large to be compared"),
        (lambda x: x + tl.program_id(0) * 0.5, "only integers"),
        (lambda x: x + tl.program_id(0) // 3, "power of two"),
        (lambda x: x if tl.program_id(0) else 0, "known only on the chip"),
        (lambda x: x.bitcast("bf16"), "float32 or int32"),
        (lambda x: tl.scratch("int32", 0, 4)[...], "positive integer"),
        (lambda x: tl.scratch("int32", 2, 4)[tl.program_id(0) :], "slice of integers"),
        (lambda x: tl.dot(tl.scratch("int8", 4, 4), x), "read a block with"),
        (sums_of_two_shapes, "cannot add a product"),
    ],
)
def test_a_bad_formula_is_refused_with_its_line(formula, message):
    with pytest.raises(tl.KernelError, match=f"test_lang.py:.*{message}"):
        over_a_grid(assign(formula))


def test_bad_blocks_and_tensors_are_refused_with_their_line():
    p, leaked = tl.ProgramBuilder(CHIP), []
    x, y = p.input("x", "float32", (7, 9)), p.output("y", "float32", (7, 9))
    p.call(assign(lambda x: leaked.append(x) or x), inputs=[x], outputs=[y])

    def copy(source, target):
        blocks = [tl.Block(t, (1, 9), index) for t, index in [(x, source), (y, target)]]
        p.call(assign(abs), grid=(5,), inputs=blocks[:1], outputs=blocks[1:])

    q = x.broadcast_to((2, 7, 9))
    for mistake, message in [
        (lambda: copy(lambda i: (i * 7 & 7, 0), lambda i: (i, 0)), r"step \(1,\).* out of bounds"),
        (lambda: copy(lambda i: (i, 0), lambda i: (i // 2, 0)), "both store"),
        (lambda: copy(lambda i: i, lambda i: (i, 0)), "returns a tuple"),
        (lambda: p.call(assign(lambda x: leaked[0]), inputs=[x], outputs=[y]), "another kernel"),
        (lambda: ops.attention(p, q, q, x.broadcast_to((3, 7, 9))), "do not match"),
        (lambda: p.input("x", "int32", (1,)), "already has"),
        (lambda: x[None], "an index is"),
        (lambda: x.reshape(-7, -9), "takes extents"),
    ]:
        with pytest.raises(tl.KernelError, match=f"test_lang.py:.*{message}"):
            mistake()


def test_a_sum_is_taken_only_once():
    def body(x, y):
        sums = tl.Accumulator()
        sums.add(x[...], x[...], accumulate=0, transpose_b=True)
        y[...] = sums.take() + sums.take()

    with pytest.raises(tl.KernelError, match="since it was last taken"):
        apply(body, X.astype(np.int8), shape=(7, 7))
