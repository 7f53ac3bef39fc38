"""The energy table against toggles that are counted gate by gate, and what the clock gates save."""

from collections.abc import Iterator
from functools import partial

import energy_kernels
from bench_result import Result
from derive_energy import sample_of
from energy_footing import scale_to_7nm

import tpugen
from tpugen.analysis.energy import load_table
from tpugen.analysis.energy.account import logic_joules
from tpugen.analysis.energy.memories import ram_byte, ram_traffic
from tpugen.testbench.gate_level import GateLevelChip, default_liberty

_MOST_ERROR, _MOST_IDLE = 0.3, 0.1


def logic_energy() -> Iterator[Result]:
    for name in ("v1", "v5e"):
        yield from against_toggles(tpugen.load_chip(name, 4))


def larger_chips() -> Iterator[Result]:
    """The table was fitted to neither of these chips. The target is for size 4 alone."""
    for name, size in (("v1", 16), ("v2", 8)):
        for result in against_toggles(tpugen.load_chip(name, size)):
            yield result._replace(target="", met=True)


def against_toggles(chip: tpugen.Chip) -> Iterator[Result]:
    """Most of a small chip's energy goes to clocks that never stop, and is easy to predict.

    So a second figure is the error in the rest: in what a kernel takes above an empty program's
    power. A third compares the RAMs' energy with that of the accesses that they really saw.
    """
    liberty, table = default_liberty(), load_table(None)
    netlist, scale = GateLevelChip(chip, liberty), scale_to_7nm(liberty)
    idle, idle_joules = sample_of(chip, netlist.measure(*energy_kernels.nothing(chip)))
    for name, kernel in energy_kernels.for_checking(chip).items():
        run, joules = sample_of(chip, found := netlist.measure(*kernel))
        counted, predicted = scale * sum(joules.values()), sum(logic_joules(run, table).values())
        floor = scale * sum(idle_joules.values()) * run.cycles / idle.cycles
        predicted_floor = sum(logic_joules(idle, table).values()) * run.cycles / idle.cycles
        error = predicted / counted - 1
        above = (predicted - predicted_floor) / (counted - floor) - 1
        seen = sum(count * ram_byte(table, ram.depth) for ram, count in found.traffic)
        ram = sum(x.bytes * ram_byte(table, x.depth) for x in ram_traffic(run)) / seen - 1
        row = partial(Result, f"{chip.name}-{chip.size}")
        met = abs(error) <= _MOST_ERROR
        yield row(f"{name}: logic", run.cycles, f"{error:+.1%}", f"{_MOST_ERROR:.0%}", met)
        yield row(f"{name}: logic above idle", None, f"{above:+.1%}")
        yield row(f"{name}: RAM", None, f"{ram:+.1%}")


def idle_power() -> Iterator[Result]:
    for name in ("v1", "v5e"):
        yield from idle_shares(tpugen.load_chip(name, 4), clock_gates=True)
    yield from idle_shares(tpugen.load_chip("v1", 4), clock_gates=False)


def idle_shares(chip: tpugen.Chip, *, clock_gates: bool) -> Iterator[Result]:
    """The cells idle while the lanes work, and the other way round. Each includes its own gate.

    Busy power is the mean over a whole program, idle start and end included, so it errs low.
    """
    netlist = GateLevelChip(chip, default_liberty(), clock_gates=clock_gates)
    matmul = energy_kernels.matmul(chip, "int8", 64, 24 * chip.size, chip.columns)
    vector = energy_kernels.elementwise(chip, energy_kernels.polynomial, 32)
    samples = [sample_of(chip, netlist.measure(*kernel)) for kernel in (matmul, vector)]
    for region, order in (("cells", samples), ("lanes", samples[::-1])):
        busy, idle = (joules[region] / run.cycles for run, joules in order)
        yield Result(
            f"{chip.name}-{chip.size}",
            f"idle {region}, {'with' if clock_gates else 'without'} clock gates",
            None,
            f"{idle / busy:.1%} of busy",
            f"{_MOST_IDLE:.0%}" * clock_gates,
            idle / busy < _MOST_IDLE or not clock_gates,
        )
