"""Provokes a fault of every cause, and checks each."""

from collections.abc import Iterable

from tpugen.arch.chip import Chip
from tpugen.arch.errors import ChipFault, MismatchError
from tpugen.arch.faults import Cause, Unit
from tpugen.runtime.backends.base import Limits
from tpugen.runtime.driver import Driver
from tpugen.runtime.pod.machine import Machine
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.testbench.programs.faults import INPUTS, Faulty, faulty_programs, past_hbm

_LIMITS = Limits(cycles=20_000, watchdog=3000)
_OVER_LINK_0 = "lui t0, 0x3ff80; set dst_hi, t0; "


def provoke_faults(chip: Chip, machine: Machine) -> Iterable[tuple[Cause, Unit]]:
    """``machine`` is one chip, whose links lead back to itself."""
    contents = [{name: array.tobytes() for name, array in INPUTS.items()}]

    def provoke(case: Faulty, *cut: tuple[int, int]) -> tuple[Cause, Unit]:
        wires = SimulatedWires(latency=2, cut=cut)
        watchdog, ending = 0 if cut else _LIMITS.watchdog, "no fault"
        try:
            machine.run(case.build(chip)[0], contents, wires, _LIMITS, watchdog)
        except ChipFault as fault:
            if (fault.cause, fault.unit) == (case.cause, case.unit):
                return fault.cause, fault.unit
            ending = str(fault)
        raise MismatchError(f"{case} ended in {ending}")

    yield from map(provoke, faulty_programs(chip))
    yield provoke(Faulty("bad: addi t0, t0, 1; j bad", Cause.HOST_ABORT, Unit.CONTROL))
    unheard = Faulty(_OVER_LINK_0 + "bad: notify zero; sync inbox0, 1", Cause.LINK_DOWN, Unit.ICI)
    yield provoke(unheard, (0, 0))
    Driver(machine.backends[0], chip, hbm_base=0).write("hbm_limit", 250 << 32)
    yield from map(provoke, past_hbm(Cause.AXI_ERROR))
