"""Lookups and updates among other kernels. The model refuses any race between them."""

import numpy as np
import pytest

from tpugen import Device, HazardError, InputError, KernelBuilder, load_chip, ops
from tpugen import lang as tl

CHIPS = pytest.mark.parametrize("config", ["v4-4", "two-ports"])
ADAGRAD = {"optimizer": "adagrad", "learning_rate": 1}


@pytest.fixture
def arrays(random):
    """Small integers, so that every sum is exact."""
    table, weights = random.integers(-9, 9, (30, 40)), random.integers(-3, 4, (3, 11))
    return (
        table * 1.0,
        random.integers(0, 30, (3, 11), np.int32),
        np.int32([0, 4, 4]),
        weights * 1.0,
    )


def bags(table, ids, weights):
    terms = table[ids] * weights[:, None]
    return np.array([terms[:4].sum(0), 0 * table[0], terms[4:].sum(0)])


@CHIPS
def test_inputs_from_cmem_and_an_unaligned_result(run, arrays):
    def build(p, table, ids, offsets, weights, y):
        moved = ops.elementwise(p, lambda id: 29 - id, ids[1])
        ops.embedding_bag(p, table[:, :37], moved, offsets, y, weights=weights[1])

    table, ids, _, weights = arrays
    want = bags(table[:, :37], 29 - ids[1], weights[1])
    assert (run(build, *arrays, out=("float32", (3, 37))) == want).all()


@CHIPS
@pytest.mark.parametrize("pinned", [0, 9])
def test_a_loop_that_looks_up_computes_and_updates(run, arrays, pinned):
    def build(p, table, ids, offsets, weights, y):
        if pinned:
            ops.pin_rows(p, table, pinned)
        with p.loop(3) as n:
            sums = ops.embedding_bag(p, table, ids[n], offsets, weights=weights[n])
            gradients = ops.elementwise(p, lambda x: tl.clip(x, -2.0, 2.0), sums)
            ops.embedding_update(
                p, table, ids[n], offsets, gradients, weights=weights[n], learning_rate=1
            )
        ops.relu(p, table, y)

    got, table = run(build, *arrays, out=("float32", (30, 40))), arrays[0].copy()
    for ids, weights in zip(arrays[1], arrays[3], strict=True):
        gradients = bags(table, ids, weights).clip(-2, 2)[[0] * 4 + [2] * 7]
        np.subtract.at(table, ids, gradients * weights[:, None])
    assert (got == np.maximum(table, 0)).all()


@CHIPS
def test_each_core_looks_up_for_itself(run, arrays):
    def build(p, table, ids, offsets, weights, y):
        def stage(n):
            return lambda: ops.relu(p, ops.embedding_bag(p, table, ids[n], offsets), y[n])

        p.side_by_side(stage(0), stage(1))

    want = [np.maximum(bags(arrays[0], arrays[1][n], np.ones(11)), 0) for n in range(2)]
    assert (run(build, *arrays, out=("float32", (2, 3, 40))) == want).all()


@CHIPS
def test_pins_are_never_early_and_never_stale(run, arrays):
    def build(p, table, ids, offsets, weights, y):
        def slowly_pin():
            ops.relu(p, table)
            ops.pin_rows(p, table, 30)

        with p.loop(0):
            ops.pin_rows(p, table, 5)
        p.side_by_side(slowly_pin, lambda: ops.embedding_bag(p, table, ids[0], offsets, y[0]))
        ops.embedding_update(p, table[:20], offsets, offsets[:1], y[0][:1], optimizer="add")
        ops.relu(p, table[20:], table[20:])
        ops.embedding_bag(p, table, ids[0], offsets, y[1])

    got, table = run(build, *arrays, out=("float32", (2, 3, 40))), arrays[0].copy()
    assert (got[0] == bags(table, arrays[1][0], np.ones(11))).all()
    np.add.at(table, arrays[2], got[0, 0])
    table[20:] = np.maximum(table[20:], 0)
    assert (got[1] == bags(table, arrays[1][0], np.ones(11))).all()


@pytest.mark.parametrize("config", ["v4-4"])
def test_lookups_overlap_a_matmul_that_does_not_need_them(chip, random):
    inputs = {
        "table": np.ones((999, 32)),
        "ids": random.integers(0, 999, 2000),
        "a": np.ones((80, 80)),
    }

    def cycles(*parts):
        p = tl.ProgramBuilder(chip)
        table, a = (p.input(name, "float32", inputs[name].shape) for name in ("table", "a"))
        ids = p.input("ids", "int32", (2000,))
        if "lookup" in parts:
            ops.embedding_bag(p, table, ids, p.constant(np.arange(0, 2000, 50, np.int32)))
        if "matmul" in parts:
            ops.matmul(p, a, a)
        (device := Device(chip)).execute(p.build(), inputs)
        return device.stats.cycles

    alone = cycles("lookup"), cycles("matmul")
    assert cycles("lookup", "matmul") < max(alone) + min(alone) / 10


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p, t, i: ops.embedding_bag(p, t[:, 1:], i, i), "multiples of 16 bytes"),
        (lambda p, t, i: ops.embedding_bag(p, p.temporary("float32", (8, 8)), i, i), "only HBM"),
        (lambda p, t, i: ops.embedding_bag(p, t, t[0], i), "ids must be one axis"),
        (lambda p, t, i: ops.embedding_bag(p, t, i, i, mode="max"), "unknown mode 'max'"),
        (lambda p, t, i: ops.embedding_bag(p, t, i, i, t), "the result has shape"),
        (lambda p, t, i: ops.embedding_update(p, t, i, i, t[:8]), "needs a learning_rate"),
        (lambda p, t, i: ops.pin_rows(p, t, 5000), "from 0 to 3,584 rows"),
        (lambda p, t, i: ops.pin_rows(p, t, 2.5), "can be pinned, not 2.5"),
        (lambda p, t, i: ops.embedding_bag(p, t, i, i, t[0].broadcast_to((8, 8))), "not overlap"),
        (
            lambda p, t, i: ops.embedding_bag(p, t, i, i, p.constant(np.zeros((8, 8), "f"))),
            "constant",
        ),
        (lambda p, t, i: ops.relu(p, t[0], p.constant(np.zeros(8, "f"))), "constant"),
        (lambda p, t, i: ops.embedding_update(p, t, i, i, t[:8], **ADAGRAD, squares=t), "apart"),
        (lambda p, t, i: p.side_by_side(t), "must be a function"),
        (lambda p, t, i: p.loop(2.5).__enter__(), "whole number"),
    ],
)
def test_a_mistake_is_refused_with_its_line(build, message):
    p = tl.ProgramBuilder(load_chip("v4", 4))
    with pytest.raises(tl.KernelError, match=f"test_embedding_ops.py.*{message}"):
        build(p, p.input("table", "float32", (9000, 8)), p.input("ids", "int32", (8,)))


@pytest.mark.parametrize(
    ("chip", "arguments", "message"),
    [
        ("v5e", ([[1.0]], [0], [0]), "has no SparseCores"),
        ("v4", ([1.0], [0], [0]), "rows and columns"),
        ("v4", ([[1.0]], [0.5], [0]), "ids holds floats"),
        ("v4", ([[1.0]], [1 << 40], [0]), "1099511627776"),
        ("v4", ([[1.0]], [[0]], [0]), "one axis"),
        ("v4", ([[1.0]], [0], []), "no offsets"),
        ("v4", ([[1.0]], [0], [0], "mean", [1.0]), "weights go with"),
        ("v4", ([[1.0]], [0], [0], "sum", [1.0, 2.0]), "for each of 1 ids"),
        ("v4", (np.broadcast_to(1.0, (1 << 31, 64)), [0], [0]), "HBM has 32 GiB"),
    ],
)
def test_bad_arrays_are_refused(chip, arguments, message):
    with pytest.raises(InputError, match=message):
        Device(chip, 4, "model").embedding_bag(*arguments)


def test_no_bags():
    assert Device("v4", 4, "model").embedding_bag(np.ones((2, 3)), [], []).shape == (0, 3)


def test_the_model_finds_a_row_that_was_never_pinned():
    k = KernelBuilder(load_chip("v4", 4, {"cores": 1}))
    at = k.input("x", "int32", (8,))
    k.issue(
        "embed", src=at, dst=at + 16, address0=at, address1=at, length=1, m=1, n=1, k=1, lanes=1
    )
    with pytest.raises(HazardError, match="nothing has pinned"):
        Device(k.chip, backend="model").execute(k.build(), {"x": [0] * 8})
