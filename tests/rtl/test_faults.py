"""A program that faults or never ends stops with its cause, and the same device runs the next."""

import numpy as np
import pytest

from tpugen import ChipFault, Device, KernelBuilder, Queue, assemble
from tpugen.arch.faults import Cause
from tpugen.testbench.programs.faults import INPUTS, faulty_programs, past_hbm


def assert_still_works(device):
    a = np.arange(-15, 15).reshape(5, 6)
    assert (device.matmul(a, a.T) == a @ a.T).all()


def check(device, cases):
    for case in cases:
        program, pc = case.build(device.chip)
        with pytest.raises(ChipFault) as caught:
            device.execute(program, INPUTS)
        assert (case.source, caught.value.cause, caught.value.unit, caught.value.pc) == (*case, pc)
        assert_still_works(device)


@pytest.mark.parametrize("config", ["v1-4", "two-ports", "wide", "lean"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_every_fault(chip, backend, rough_hbm):
    check(Device(chip, backend=backend, hbm=rough_hbm), faulty_programs(chip))


@pytest.mark.parametrize("config", ["v1-4"])
def test_faults_leave_no_x(chip, rough_hbm):
    with Device(chip, backend="icarus", hbm=rough_hbm) as device:
        check(device, faulty_programs(chip)[2::6])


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
    device._open().session.driver.write("hbm_limit", 250 << 32)  # past the simulated memory
    check(device, past_hbm(Cause.AXI_ERROR))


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
