import numpy as np
import pytest

from tpugen import Device, InputError, KernelBuilder, Queue, load_chip

CHIP = load_chip("v1", 4)


def test_loops_conditions_and_expressions():
    """Copies the odd elements, up to the seventh, in reverse."""
    kernel = KernelBuilder(CHIP)
    x, y = kernel.input("x", "int32", [12]), kernel.output("y", "int32", [4])
    staging, ticket = kernel.vmem(48), kernel.variable()
    kernel.issue("load", ticket=ticket, src=x, dst=staging, length=48)
    kernel.sync(Queue.LOAD, ticket)
    with kernel.loop(0, kernel.minimum(kernel.core_id() + 100, 8)) as i:
        with kernel.when(i & 1 != 0):
            kernel.issue("store", src=staging + i * 4, dst=y + (3 - (i >> 1)) * 4, length=4)
    with kernel.loop(ticket, 0):
        kernel.issue("store.zero", dst=y, length=16)
    result = Device(CHIP, backend="model").execute(kernel.build(), {"x": np.arange(12) * 10})
    assert result["y"].tolist() == [70, 50, 30, 10]


def test_mistakes_are_refused():
    kernel = KernelBuilder(CHIP)
    with kernel.loop(0, 4) as i:
        pass
    for mistake, message in [
        (lambda: kernel.variable(i + 1), "after the block"),
        (lambda: bool(i < 2), "known only on the chip"),
        (lambda: kernel.issue("load", lenght=1), "did you mean 'length'"),
        (lambda: kernel.issue("matmul", "bf16", "bf16"), "cannot multiply bf16"),
        (lambda: kernel.vmem(1 << 20), "the chip has 64 KiB"),
        (lambda: [kernel.variable() for _ in range(32)], "31 scalar registers"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()
