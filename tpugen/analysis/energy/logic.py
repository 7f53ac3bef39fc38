"""The events that cost energy in logic, and how often each happens in a run.

The logic is cut into regions, each of which grows with the chip's keys in its own way. An event's
name is its region's, a dot, and its own. Those that start with ``idle`` happen in every cycle: they
are the clocks of flip-flops that have no gate.
"""

from collections.abc import Callable
from typing import NamedTuple

from tpugen.analysis.energy.activity import Activity
from tpugen.arch.widths import unpacks, vector_pipes, vmem_banks

_Counts = dict[str, float]


def _cells(run: Activity) -> _Counts:
    """All the cells of a core have their clocks for as long as a matmul is in flight.

    Every operand reaches the multipliers of the other formats too, which toggle for nothing.
    """
    chip = run.chip
    cells = chip.columns * chip.size
    running = cells * run.count("matmul_busy")
    multipliers = sum(chip.rates.values())
    unused = sum(run.macs(x) / rate * (multipliers - rate) for x, rate in chip.rates.items())
    return {
        "idle": cells * run.core_cycles,
        "cycle": running,
        "multiplier_cycle": running * multipliers,
        "float_cycle": running * chip.has_floats,
        "float_stage_cycle": running * chip.has_floats * chip.adder_depth,
        **{f"mac_{format.name}": run.macs(format) for format in chip.rates},
        "unused_multiplier": unused,
    }


def _columns(run: Activity) -> _Counts:
    """What lies round an array: its skew lines, its weight buffer and its accumulators."""
    chip = run.chip
    idle, running = chip.columns * run.core_cycles, chip.columns * run.count("matmul_busy")
    return {
        "idle": idle,
        "idle_float": idle * chip.has_floats,
        "cycle": running,
        "float_cycle": running * chip.has_floats,
        "sum": run.sums,
        "float_sum": run.sums * chip.has_floats,
    }


def _feeders(run: Activity) -> _Counts:
    chip = run.chip
    idle = chip.mxu_ports * run.core_cycles
    return {
        "idle": idle,
        "idle_byte": idle * chip.port_bytes,
        "idle_unpacker": chip.columns * run.core_cycles * unpacks(chip),
        "byte": run.matrix_bytes,
    }


def _lanes(run: Activity) -> _Counts:
    chip = run.chip
    steps = chip.lanes * run.pipe_steps
    return {
        "idle": chip.lanes * vector_pipes(chip) * run.core_cycles,
        "step": steps,
        "float_step": steps * chip.has_floats,
    }


def _pipes(run: Activity) -> _Counts:
    """The rest of the vector unit's data path."""
    idle, lanes = vector_pipes(run.chip) * run.core_cycles, run.chip.lanes
    return {"idle": idle, "idle_lane": idle * lanes, "lane_step": run.pipe_steps * lanes}


def _sequencer(run: Activity) -> _Counts:
    return {"idle": run.core_cycles, "step": run.working("vector")}


def _crossbar(run: Activity) -> _Counts:
    """What a bank reads is offered to every port, and what a port writes to every bank."""
    chip = run.chip
    ports = 3 * vector_pipes(chip) + chip.mxu_ports * (2 + chip.weight_rows)
    ports += 2 * chip.hbm_channels + 1 + 2 * bool(chip.links)
    ends = ports + vmem_banks(chip)
    return {
        "idle_end": ends * run.core_cycles,
        "idle_end_byte": ends * chip.port_bytes * run.core_cycles,
        "end_byte": ends * run.vmem_bytes,
    }


def _dma(run: Activity) -> _Counts:
    """The engines, and the AXI adapters, which SparseCores have too."""
    chip = run.chip
    engines, adapters = chip.cores * chip.hbm_channels, len(chip.axi_masters) // chip.axi.ports
    return {
        "idle_engine": engines * run.cycles,
        "idle_adapter": adapters * run.cycles,
        "idle_byte": adapters * chip.port_bytes * run.cycles,
        "byte": run.core_hbm_bytes + run.sparse_hbm_bytes,
    }


def _control(run: Activity) -> _Counts:
    """The scalar unit and its memories' ports, the dispatcher and the host's registers."""
    return {
        "idle": run.core_cycles,
        "idle_queue": run.core_cycles * len(run.chip.queues),
        "idle_byte": run.core_cycles * run.chip.port_bytes,
        "instruction": run.count("instructions"),
    }


def _interconnect(run: Activity) -> _Counts:
    idle = run.chip.links * run.cycles
    return {"idle": idle, "idle_byte": idle * run.chip.link_width}


def _sparse(run: Activity) -> _Counts:
    chip = run.chip
    idle = chip.sparsecores * run.cycles
    return {
        "idle": idle,
        "idle_lane": idle * chip.sparse_tiles * chip.sparse_lanes,
        "byte": run.sparse_hbm_bytes,
    }


class Region(NamedTuple):
    """``blocks`` is a pattern of the instance paths in it. The first region that fits has them."""

    part: str
    blocks: str
    events: Callable[[Activity], _Counts]


REGIONS = {
    "cells": Region("MXUs", r"\.array\.cells", _cells),
    "columns": Region("MXUs", r"\.mxu\d", _columns),
    "feeders": Region("MXUs", r"\.matrix_unit", _feeders),
    "lanes": Region("vector unit", r"\.vpu\..*\.lanes", _lanes),
    "pipes": Region("vector unit", r"\.vpu\.pipe\d", _pipes),
    "sequencer": Region("vector unit", r"\.vpu", _sequencer),
    "crossbar": Region("VMEM", r"\.vmem", _crossbar),
    "sparse": Region("SparseCores", r"^sparse_unit", _sparse),
    "interconnect": Region("links", r"^ici|\.sender|\.receiver", _interconnect),
    "dma": Region("DMA", r"^axi_adapter|^core\d\.(load|store)", _dma),
    "control": Region("control", "", _control),
}


def logic_events(region: str, run: Activity) -> _Counts:
    return {f"{region}.{name}": count for name, count in REGIONS[region].events(run).items()}
