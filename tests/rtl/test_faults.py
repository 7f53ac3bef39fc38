"""A program that faults or never ends stops with its cause, and the same device runs the next."""

import numpy as np
import pytest

from tpugen import ChipFault, Device, KernelBuilder, Queue, assemble
from tpugen.arch.faults import Cause, Unit

# Before each fault, long transfers start in both directions, so the chip stops in mid-burst.
BUSY = """
    li s0, VMEM
    li s1, HBM
    li s2, VMEM + 0x10000
    li t0, HBM + 0x8000
    set dst, t0
    set length, 2000
    store.zero zero
    set src, s1
    set dst, 2000(s0)
    set length, 2000
    load t0
    sync load, t0
"""
BLOCK = "set m, 2\nset k, 1\nset n, 1\nset weights, s0\nset src, s0\nset dst, s0\n"
COPY = "set length, 4\nset dst, s0\nset src, s1\n"
RANGE = Cause.ADDRESS_OUT_OF_RANGE

FAULTS = [
    ("bad: .word 0xffffffff", Cause.ILLEGAL_INSTRUCTION, Unit.SCALAR),
    ("bad: ebreak", Cause.BREAKPOINT, Unit.SCALAR),
    ("bad: j bad", Cause.WATCHDOG, Unit.CONTROL),
    ("bad: wait store, drain, 1", Cause.BAD_WAIT, Unit.SCALAR),
    ("bad: lw t0, 0(s0)", RANGE, Unit.SCALAR),
    (COPY + "set count2, 0\nbad: load zero", Cause.BAD_EXTENT, Unit.SCALAR),
    (COPY + "bad: store zero", RANGE, Unit.SCALAR),
    (COPY + "set dst, -3(s2)\nbad: load zero", RANGE, Unit.LOAD),
    (COPY + "set src_hi, 2\nbad: load zero", RANGE, Unit.LOAD),
    ("set length, 4\nset dst_hi, 3\nbad: store.zero zero", RANGE, Unit.STORE),
    (BLOCK + "bad: matmul zero, bf16, bf16", Cause.ILLEGAL_INSTRUCTION, Unit.SCALAR),
    (BLOCK + "set src, 1(s0)\nbad: matmul zero, int8, int8", Cause.MISALIGNED_ADDRESS, Unit.SCALAR),
    (BLOCK + "set weights, s2\nbad: matmul zero, int8, int8", RANGE, Unit.WEIGHTS),
    (BLOCK + "set src_stride0, -16\nbad: matmul zero, int8, int8", RANGE, Unit.MATMUL),
    (BLOCK + "set dst, s2\nbad: drain zero", RANGE, Unit.DRAIN),
    (
        BLOCK + "li t0, RMEM + 8\nset routine, t0\nbad: vector zero",
        Cause.MISALIGNED_ADDRESS,
        Unit.SCALAR,
    ),
    (BLOCK + "bad: vector zero", RANGE, Unit.VECTOR),
]


def assert_still_works(device):
    a = np.arange(-15, 15).reshape(5, 6)
    assert (device.matmul(a, a.T) == a @ a.T).all()


def fault_of(device, source, **options):
    program = assemble(f".input x, int8, 2000\n{BUSY}{source}\necall\n.data\n.word bad")
    with pytest.raises(ChipFault) as caught:
        device.execute(program, {"x": np.zeros(2000, np.int8)}, **options)
    return caught.value, int.from_bytes(program.data, "little")


@pytest.mark.parametrize("config", ["v1-4"])
@pytest.mark.parametrize("backend", ["model", "fast", "icarus"])
def test_every_fault(chip, backend, rough_hbm):
    with Device(chip, backend=backend, hbm=rough_hbm) as device:
        for source, cause, unit in FAULTS[2::5] if backend == "icarus" else FAULTS:
            fault, pc = fault_of(device, source)
            assert (fault.cause, fault.unit, fault.pc) == (cause, unit, pc), source
            assert_still_works(device)


@pytest.mark.parametrize("config", ["v1-4", "narrow", "two-ports"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_an_endless_program_is_aborted(chip, backend, rough_hbm):
    endless = assemble("""
        coreid t0
        slli t0, t0, 12
        li t1, HBM + 1
        add t1, t1, t0
        again: set dst, t1
        set length, 999
        store.zero t0
        wait store, store, t0
        j again
    """)
    device = Device(chip, backend=backend, hbm=rough_hbm)
    for limit in (1, 300, 777, 3000):
        with pytest.raises(ChipFault, match=f"host abort.*limit of {limit:,}"):
            device.execute(endless, max_cycles=limit)
        assert_still_works(device)


@pytest.mark.parametrize("config", ["v1-4"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_an_axi_error(chip, backend):
    device = Device(chip, backend=backend)
    device._open().write("hbm_limit", 2 * chip.hbm)  # past the simulated memory
    for source, unit in (
        (COPY + "set src_hi, 3\nbad: load zero", Unit.LOAD),
        ("set length, 4\nset dst_hi, 3\nbad: store.zero zero", Unit.STORE),
    ):
        fault, pc = fault_of(device, source)
        assert (fault.cause, fault.unit, fault.pc) == (Cause.AXI_ERROR, unit, pc)
        assert_still_works(device)


@pytest.mark.parametrize("config", ["two-ports"])
def test_a_fault_names_its_core(chip):
    with pytest.raises(ChipFault, match=r"breakpoint \(core 1.*'ebreak'"):
        Device(chip).execute(assemble("coreid t0\nbeqz t0, end\nebreak\nend: ecall"))


@pytest.mark.parametrize("config", ["v1-4"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_hbm_persists_and_reaches_past_4_gib(chip, backend):
    device, far, x = Device(chip, backend=backend), 0x8000_0000 + (5 << 30) - 3, np.arange(9)
    for name in ("x", "y"):
        kernel = KernelBuilder(chip)
        near = (kernel.input if name == "x" else kernel.output)(name, "int8", [9])
        source, destination = (near, far) if name == "x" else (far, near)
        staging, ticket = kernel.vmem(9), kernel.variable()
        kernel.issue("load", ticket=ticket, src=source, dst=staging, length=9)
        kernel.wait(Queue.STORE, Queue.LOAD, ticket)
        kernel.issue("store", src=staging, dst=destination, length=9)
        if name == "x":  # were addresses cut to 32 bits, this would land on the copy
            kernel.wait(Queue.STORE, Queue.STORE, 1)
            kernel.issue("store.zero", dst=far - (4 << 30), length=9)
        outputs = device.execute(kernel.build(), {"x": x} if name == "x" else {})
    assert (outputs["y"] == x).all()


@pytest.mark.parametrize("config", ["v1-4"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_an_overlay_replaces_the_very_next_instruction(chip, backend):
    overlay = np.frombuffer(assemble("ecall").text, np.uint8)
    program = assemble("""
        .input code, uint8, 4
        li t0, code
        set src, t0
        set dst, next
        set length, 4
        load t0
        sync load, t0
        next: ebreak
    """)
    device = Device(chip, backend=backend)
    assert device.execute(program, {"code": overlay}) == {}
    assert device.stats.counters["instructions"] == 7
