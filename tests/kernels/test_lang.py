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
