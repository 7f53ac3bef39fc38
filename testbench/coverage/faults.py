"""Provokes a fault of every cause, and checks each."""

from collections.abc import Callable, Iterable

from tpugen.arch.chip import Chip
from tpugen.arch.errors import ChipFault, MismatchError
from tpugen.arch.faults import Cause, Unit
from tpugen.runtime.backends.base import Limits
from tpugen.runtime.driver import Driver
from tpugen.runtime.pod.machine import Machine
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.testbench.programs.faults import INPUTS, Faulty, faulty_programs, past_hbm

_LIMITS = Limits(cycles=8000, watchdog=1500)
_OVER_LINK_0 = "lui t0, 0x3ff80; set dst_hi, t0; "
_BAD_JUMPS = [
    Faulty("bad: jalr ra, 6(zero)", Cause.MISALIGNED_ADDRESS, Unit.SCALAR),
    Faulty("li t0, -4; bad: jr t0", Cause.ADDRESS_OUT_OF_RANGE, Unit.SCALAR),
    Faulty("li t0, 0x7ffffff0; bad: jr t0", Cause.ADDRESS_OUT_OF_RANGE, Unit.SCALAR),
]

_WINDOW = 1 << 20
_FAR = f"li s3, HBM + {_WINDOW}; set length, 4; set src, s1; set dst, 64(s1); "
_BAG = "set n, 1; set m, 1; set k, 1; set scalar1, 2; "
_BAG += "set address0, s1; set address1, s1; set address2, s1; "
# With two channels, only the second has its half of such a copy past the window.
_HALVED = "set length, 1024; "
_PAST_THE_WINDOW = [
    (_HALVED + "set src, -512(s3); set dst, s0; bad: load zero", Unit.LOAD),
    (_HALVED + "set src, s0; set dst, -512(s3); bad: store zero", Unit.STORE),
    ("set src, s0; set dst, s3; bad: send zero; sync inbox0, 1", Unit.RECEIVE),
    *(
        (f"{_BAG}set {operand}, s3; bad: embed zero", Unit.SPARSE)
        for operand in ("src", "dst", "address0", "address1", "address2")
    ),
]


def provoke_faults(chip: Chip, machine: Machine) -> Iterable[tuple[Cause, Unit]]:
    """``machine`` is one chip, whose links lead back to itself."""
    contents = [{name: array.tobytes() for name, array in INPUTS.items()}]

    def provoke(case: Faulty, *cut: tuple[int, int]) -> tuple[Cause, Unit]:
        wires = SimulatedWires(latency=2, cut=cut)
        program, watchdog = case.build(chip)[0], 0 if cut else _LIMITS.watchdog
        return _faults(case, lambda: machine.run(program, contents, wires, _LIMITS, watchdog))

    yield from map(provoke, [*faulty_programs(chip), *_BAD_JUMPS])
    yield provoke(Faulty("bad: addi t0, t0, 1; j bad", Cause.HOST_ABORT, Unit.CONTROL))
    unheard = Faulty(_OVER_LINK_0 + "bad: notify zero; sync inbox0, 1", Cause.LINK_DOWN, Unit.ICI)
    yield provoke(unheard, (0, 0))
    driver = Driver(machine.backends[0], chip, hbm_base=0)
    driver.write("hbm_limit", 250 << 32)
    yield from map(provoke, past_hbm(Cause.AXI_ERROR))
    for cause, limit in ((Cause.ADDRESS_OUT_OF_RANGE, _WINDOW), (Cause.AXI_ERROR, 4 * _WINDOW)):
        for source, unit in _PAST_THE_WINDOW:
            yield _provoke_at_the_end_of_hbm(driver, Faulty(_FAR + source, cause, unit), limit)


def _provoke_at_the_end_of_hbm(driver: Driver, case: Faulty, limit: int) -> tuple[Cause, Unit]:
    """The chip may reach ``limit`` bytes, of which only the first ``_WINDOW`` exist."""
    program = case.build(driver.chip)[0]
    driver.forget_window()
    driver.open_window(driver.chip.hbm - _WINDOW, _WINDOW)
    driver.place(program, {"x": bytes(INPUTS["x"].nbytes)})
    images = driver.load(program, _WINDOW)
    driver.write("hbm_limit", limit)
    return _faults(case, lambda: driver.run(program, _LIMITS, images=images))


def _faults(case: Faulty, run: Callable[[], object]) -> tuple[Cause, Unit]:
    try:
        run()
    except ChipFault as fault:
        if (fault.cause, fault.unit) != (case.cause, case.unit):
            raise MismatchError(f"{case} ended in {fault}") from None
        return fault.cause, fault.unit
    raise MismatchError(f"{case} ended in no fault")
