"""Estimates a JAX function, on a device or on a pod of any size."""

from typing import Any

from tpugen.analysis import estimate as estimating
from tpugen.analysis.energy import TableSpec, table_for
from tpugen.analysis.estimate import Estimate
from tpugen.analysis.simulated import Simulated
from tpugen.arch.errors import InputError


def estimate(function: Any, *arguments: Any, energy: TableSpec = False, **named: Any) -> Estimate:
    """What a call of a function from ``tpugen.jax.jit`` would take. Nothing is simulated.

    An argument may be a ``jax.ShapeDtypeStruct``. ``energy`` is True, or the file of a table.
    """
    if not hasattr(function, "_schedule"):
        raise InputError(f"give a function from tpugen.jax.jit, not {function!r:.80}")
    from tpugen.analysis.graphs import phase_of  # the compiler is slow to import

    table, machine = table_for(energy), function._target.machine
    schedule, chips = function._schedule(arguments, named), function._target.topology.chips
    phase = phase_of(machine.chip, schedule, chips)
    return estimating.estimate(Simulated(machine.chip, machine._hbm.throttle), phase, table)
