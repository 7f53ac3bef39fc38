"""The one timing model: the cycles that each engine takes over a command.

Choices of blocks, replays and the estimator's formulas all add these up. Reported cycles never
come from here, but from a simulated chip.
"""

from dataclasses import dataclass
from math import gcd

from tpugen.arch.chip import Chip
from tpugen.arch.formats import Format
from tpugen.arch.packed import Packed
from tpugen.arch.units import ceil_div, round_up
from tpugen.arch.vector import STEPS
from tpugen.arch.widths import register_rows, row_parts, split_teams

HBM_LATENCY = 40
QUEUE_ENTRIES = 16
BUFFERED_TILES = 4
HALVED_ROWS = 32  # from this length on, two channels each take half of a run


@dataclass(frozen=True)
class Constants:
    """In cycles, or else factors by which conflicts stretch the work. Fitted to simulated runs."""

    command: float = 4.3
    boot: float = 59
    end: float = 6
    to_queue: float = 4
    semaphore: float = 2.6
    load: float = 17
    store: float = 26
    burst: float = 0.65
    weights: float = 11
    array: float = 24
    weight_conflicts: float = 1.31
    copy_conflicts: float = 1.7
    drain: float = 15
    vector: float = 25
    vector_conflicts: float = 1.15
    vector_stalls: float = 1.05  # in its place for a replay, which has the waits between commands
    few_banks: float = 0.4  # over their number, the share of stalls if that is more
    sharing: float = 0.15
    send: float = 10
    hop: float = 49
    packet: float = 3
    crossing: float = 1.03
    blocking: float = 0.2


FITTED = Constants()
# From the issue of a command that has no work to the start of one that waits for it.
DMA_LATENCY = HBM_LATENCY + FITTED.load + FITTED.command + 2 * FITTED.to_queue + FITTED.semaphore
DRAIN_LATENCY = FITTED.drain + 2 * FITTED.semaphore


def units_touched(width: int, length: int, *steps: int, start: int = 0) -> float:
    """The mean units of ``width`` bytes in a run. Runs begin at ``start`` plus any ``steps``."""
    grain = gcd(width, *steps)
    return (round_up(start % grain + length, grain) + width - grain) / width


def hbm_run_cycles(chip: Chip, length: int, *steps: int, start: int = 0) -> float:
    """For one run of a DMA command, on HBM's side."""
    rows, beats = (
        units_touched(width, length, *steps, start=start)
        for width in (chip.port_bytes, chip.axi.data_width // 8)
    )
    return max(rows, beats / chip.axi.ports) / chip.hbm_channels


def hbm_bytes_per_cycle(chip: Chip, *, throttle: bool) -> float:
    """What the cores' ports can read, or if it is less, what a throttled HBM can move."""
    ports = chip.cores * chip.hbm_channels
    ports *= min(chip.port_bytes, chip.axi.ports * chip.axi.data_width // 8)
    return min(ports, chip.hbm_gbps / chip.clock_ghz) if throttle else ports


def tile_reads(
    chip: Chip, format: Format, k: int, n: int, *, transposed: bool, packed: Packed | None = None
) -> float:
    """The mean cycles in which a port reads its MXUs' tile of weights, if nothing hinders it."""
    lines, n = k / ceil_div(k, chip.tile_depth(format)), min(n, chip.columns // chip.mxu_ports)
    if packed:
        headers = lines / k * ceil_div(k, packed.rows) * packed.type.header
        return (lines / chip.weight_rows + headers) * ceil_div(n, chip.port_bytes)
    rows = n if transposed else lines * ceil_div(n * format.element_bytes, chip.port_bytes)
    return rows / chip.weight_rows


def entry_cycles(chip: Chip) -> int:
    """For a tile to enter an array."""
    return chip.size // chip.weight_rows


def tile_cycles(chip: Chip, m: int, reads: float) -> float:
    """From one tile to the next. Its ``reads`` give way to activations in VMEM's banks."""
    crowding = min(m / max(entry_cycles(chip), reads), 1)
    return max(m, entry_cycles(chip), reads * (1 + (FITTED.weight_conflicts - 1) * crowding))


def rows_each(chip: Chip, m: int, n: int) -> int:
    """Those that each MXU takes of a panel that is ``split``."""
    return ceil_div(m, split_teams(chip, n))


def product_cycles(
    chip: Chip,
    format: Format,
    m: int,
    k: int,
    n: int,
    *,
    transposed: bool,
    packed: Packed | None = None,
) -> float:
    """For the MXUs to go through a product of any width, among others that keep them busy."""
    panels = [min(chip.columns, n - at) for at in (0, (n - 1) // chip.columns * chip.columns)]
    whole, last = (
        tile_cycles(
            chip,
            rows_each(chip, m, width),
            tile_reads(chip, format, k, width, transposed=transposed, packed=packed),
        )
        for width in panels
    )
    return ceil_div(k, chip.tile_depth(format)) * ((n - 1) // chip.columns * whole + last)


def array_latency(chip: Chip) -> float:
    """From a product's last vector to its retirement."""
    down = chip.size * (chip.adder_depth if chip.has_floats else 1)
    return down + chip.size // chip.macs_per_dsp + FITTED.array


def drain_cycles(chip: Chip, m: int, n: int) -> int:
    """For one panel, if each MXU has ``m`` rows."""
    return m * ceil_div(4 * min(n, chip.columns // chip.mxu_ports), chip.port_bytes)


def draining_cycles(chip: Chip, m: int, n: int) -> int:
    """For a product of any width."""
    (whole, rest), columns = divmod(n, chip.columns), chip.columns
    last = rest and drain_cycles(chip, rows_each(chip, m, rest), rest)
    return whole * drain_cycles(chip, m, columns) + last


def bank_cycles(chip: Chip, m: int, n: int) -> float:
    """From a product's last vector until its bank is free again."""
    return array_latency(chip) + DRAIN_LATENCY + draining_cycles(chip, m, n)


def vector_cycles(chip: Chip, m: int, n: int, looped: float, once: float = 0) -> float:
    """For a routine with so many bundles in its loop, and outside it."""
    bundles = once + looped * ceil_div(n, chip.size)
    steps = STEPS * ceil_div(m, register_rows(chip)) + m * (row_parts(chip) - 1)
    return bundles * steps * FITTED.vector_conflicts


def side_by_side(mxus: float, vector: float) -> float:
    """For work on both at once. They meet in VMEM's banks, and wait for each other's blocks."""
    return max(mxus, vector) + FITTED.sharing * min(mxus, vector)


def across_lanes(chip: Chip) -> int:
    """The bundles outside its loop that a reduction along a row takes."""
    return chip.size.bit_length()
