"""Programs whose tensors reach past 4 GiB. The padding in them takes no memory."""

import numpy as np
import pytest

from tpugen import Device, InputError, Pod, load_chip, ops
from tpugen import lang as tl
from tpugen.kernels.ops.gathering import take
from tpugen.runtime.compare import compare


def pad(p, size):
    p.temporary("uint8", [size], hbm=True)


@pytest.mark.parametrize("config", ["two-ports"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_kernels_reach_tensors_anywhere(chip, backend, random):
    def program(padding):
        p = tl.ProgramBuilder(chip)
        ids, bags = p.input("ids", "int32", [5]), p.constant(np.int32([0, 2]))
        pad(p, padding)
        pad(p, (1 << 20) - 3 * 4096)  # so that, with the padding, `a` would lie across 4 GiB
        a = p.input("a", "float32", (40, 32))
        for _ in range(3):
            pad(p, padding)
        product = ops.matmul(p, a, p.constant(np.tri(32, dtype=np.float32)))
        y = p.output("y", "float32", (40, 32))
        for _ in range(chip.imem // 120):  # enough for overlays
            product = ops.relu(p, product, y)
        take(p, y.reshape(1, 40, 32), ids, p.output("taken", "float32", (1, 5, 32)))
        sums = p.output("sums", "float32", (2, 32))
        with p.loop(2) as i:
            ops.embedding_bag(p, a.reshape(2, 20, 32)[i], ids, bags, sums)
        return p.build()

    inputs = {"a": random.normal(size=(40, 32)), "ids": [3, 19, 0, 3, 7]}
    near, far = program(4096), program(2047 << 20)
    assert far.entry and far.buffers["a"].address == 1 << 32
    expected = Device(chip, backend="model").execute(near, inputs)
    compare(Device(chip, backend=backend).execute(far, inputs), expected)


def test_one_tensor_has_a_limit_and_all_have_another():
    p = tl.ProgramBuilder(load_chip("v5e", 4, {"hbm": "4 GiB"}))
    for _ in range(2):
        pad(p, 2000 << 20)
    with pytest.raises(tl.KernelError, match=r"the tensors take .* the limit is 4 GiB"):
        pad(p, 100 << 20)
    with pytest.raises(tl.KernelError, match="one tensor takes 2,147,483,648 bytes"):
        pad(p, 2 << 30)


def test_ids_that_the_sparsecores_cannot_reach_are_refused():
    p = tl.ProgramBuilder(load_chip("v4", 4))
    table = p.input("table", "float32", (1 << 23, 32))
    pad(p, 1 << 30)
    with pytest.raises(InputError, match="read ids only from HBM's first 2 GiB"):
        ops.embedding_bag(p, table, p.input("ids", "int32", [4]), p.constant(np.int32([0])))


@pytest.mark.parametrize("name", ["all_reduce", "reduce_scatter", "all_gather", "all_to_all"])
@pytest.mark.parametrize("groups", [None, [[0, 1], [2, 3]]], ids=["rings", "couriers"])
def test_collectives_reach_tensors_anywhere(name, groups, random):
    pod, arrays = Pod("v5e", 4, 4, "model", {"hbm": "8 GiB"}), random.integers(0, 99, (4, 8, 5))
    expected, p = (
        getattr(pod, name)(arrays, groups=groups),
        tl.ProgramBuilder(pod.chip, pod.topology),
    )
    for _ in range(2):
        pad(p, 2047 << 20)
    x = p.input("x", "int32", (8, 5))
    getattr(ops, name)(p, x, p.output("y", "int32", expected[0].shape), groups=groups)
    found = pod.execute(p.build(), [{"x": y} for y in arrays])
    np.testing.assert_array_equal([y["y"] for y in found], expected)
