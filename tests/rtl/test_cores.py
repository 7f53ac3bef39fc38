"""Two cores, with their signals and their CMEM."""

import numpy as np
import pytest

from tpugen import ChipFault, Device, HazardError, KernelBuilder, Queue, assemble, load_chip
from tpugen.arch.address_map import Space
from tpugen.arch.faults import Cause

X = np.arange(12 * 50, dtype=np.int32).reshape(12, 50)


def relay(chip, *, skip=None):
    """Core 0 passes the rows of x to core 1, through a ring of two slots in CMEM."""
    k, length = KernelBuilder(chip), X[0].nbytes
    x, y = k.input("x", "int32", X.shape), k.output("y", "int32", X.shape)
    staging, ticket, core = k.vmem(X.nbytes), k.variable(), k.core_id()
    with k.loop(0, len(X)) as row:
        slot, mine = Space.CMEM.base + row % 2 * length, staging + row * length
        with k.when(core == 0):
            k.issue("load", ticket=ticket, src=x + row * length, dst=mine, length=length)
            k.wait(Queue.STORE, Queue.LOAD, ticket)
            if skip != "free":
                k.wait_for_core(Queue.STORE, 1, row - 1)
            k.issue("store", ticket=ticket, src=mine, dst=slot, length=length)
            k.wait(Queue.SIGNAL, Queue.STORE, ticket)
        with k.when(core == 1):
            if skip != "full":
                k.wait_for_core(Queue.LOAD, 0, row + 1)
            k.issue("load", ticket=ticket, src=slot, dst=mine, length=length)
            k.wait(Queue.SIGNAL, Queue.LOAD, ticket)
            k.wait(Queue.STORE, Queue.LOAD, ticket)
            k.issue("store", src=mine, dst=y + row * length, length=length)
        k.issue("signal")
    return k.build()


@pytest.mark.parametrize("config", ["two-ports"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_a_producer_feeds_a_consumer_with_no_hbm_between(chip, backend, rough_hbm):
    device, program = Device(chip, backend=backend, hbm=rough_hbm), relay(chip)
    assert (device.execute(program, {"x": X})["y"] == X).all()
    traffic = [(c["hbm_read_bytes"], c["hbm_write_bytes"]) for c in device.stats.core_counters]
    assert traffic == [(len(program.text) + X.nbytes, 0), (len(program.text), X.nbytes)]


@pytest.mark.parametrize("skip", ["free", "full"])
def test_the_model_finds_a_missing_wait_between_cores(skip):
    chip = load_chip("v4", 4)
    with pytest.raises(HazardError, match=r"CMEM.*race"):
        Device(chip, backend="model").execute(relay(chip, skip=skip), {"x": X})


FILL = "set length, 4\nset dst, t0\nstore.zero zero"


@pytest.mark.parametrize(
    ("config", "source", "cause"),
    [
        ("two-ports", "sync core0, 1\nsync core1, 1\nsignal zero", Cause.WATCHDOG),
        ("two-ports", "wait load, core2, 0", Cause.BAD_WAIT),
        ("two-ports", f"li t0, CMEM + 0x1000_0000\n{FILL}", Cause.ADDRESS_OUT_OF_RANGE),
        ("v7-4", f"li t0, CMEM\n{FILL}", Cause.ADDRESS_OUT_OF_RANGE),
        ("v1-4", "signal zero", Cause.ILLEGAL_INSTRUCTION),
        ("v1-4", "sync core0, 0", Cause.BAD_WAIT),
    ],
)
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_a_fault_leaves_the_cores_usable(chip, backend, source, cause):
    device, a = Device(chip, backend=backend), np.arange(-50, 50).reshape(20, 5)
    with pytest.raises(ChipFault) as caught:
        device.execute(assemble(f"{source}\necall"))
    assert caught.value.cause is cause
    assert (device.matmul(a, a.T) == a @ a.T).all()
