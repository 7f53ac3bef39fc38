"""Which of a chip's settings go together. Each complaint has the rule, and how to keep it."""

from collections.abc import Iterator
from math import gcd
from typing import TYPE_CHECKING

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.formats import FORMATS, INT8
from tpugen.arch.ici import least_link_width
from tpugen.arch.sparse import ROW_VECTORS, WINDOW
from tpugen.arch.units import format_bytes
from tpugen.arch.vector import ALUS

if TYPE_CHECKING:
    from tpugen.arch.chip import Chip

LEAST_VMEM_ROWS = 64
MOST_VMEM_BANKS = 32
MOST_PARTS = 16  # of a row, in the vector unit

_ONE_PIPE = {"sublanes": 1, "vector_alus": ALUS}
_ONE_OF_EACH = _ONE_PIPE | {"mxu_ports": 1, "weight_rows": 1, "hbm_channels": 1}
_ONE_OF_EACH |= {"links": 0, "sparsecores": 0}


def complaints(chip: "Chip") -> Iterator[str]:
    """Only the first counts, as the later rules take the earlier ones for granted."""
    for rules in (_formats, _memories, _sparsecores, _interconnect, _hbm, _wide, _narrow):
        yield from rules(chip)


def _formats(chip: "Chip") -> Iterator[str]:
    if not any(chip.formats.values()):
        yield "formats must give at least one format a rate"
    for name, rate in chip.formats.items():
        if rate * FORMATS[name].element_bytes > 2:
            yield f"formats.{name} must be 0 or 1, not 2"


def _memories(chip: "Chip") -> Iterator[str]:
    def in_rows(key: str, rule: str, rows: int) -> str:
        bound, given = format_bytes(rows * chip.row_bytes), format_bytes(getattr(chip, key))
        return f"{key} must be {rule} {bound} at size {chip.size}, not {given}"

    if chip.vmem_rows < LEAST_VMEM_ROWS:
        yield in_rows("vmem", "at least", LEAST_VMEM_ROWS)
    if chip.vmem % (stripe := chip.row_bytes * chip.vmem_banks):
        yield (
            f"vmem must be a multiple of {format_bytes(stripe)}, a row per bank, "
            f"not {format_bytes(chip.vmem)}"
        )
    if chip.cmem % (16 * chip.row_bytes):
        yield in_rows("cmem", "a multiple of", 16)
    if chip.accumulators < 16 * chip.row_bytes:
        yield in_rows("accumulators", "at least", 16)


def _sparsecores(chip: "Chip") -> Iterator[str]:
    least_spmem = 4 * WINDOW * ROW_VECTORS * 4 * chip.sparse_lanes
    if chip.sparsecores.bit_count() > 1:
        yield f"sparsecores must be 0, 1, 2, 4 or 8, not {chip.sparsecores}"
    if chip.sparse_lanes > chip.size:
        yield f"sparse_lanes must be at most the size, {chip.size}, not {chip.sparse_lanes}"
    if chip.spmem % 1024 or chip.spmem < least_spmem:
        yield (
            f"spmem must be whole KiB, and at least {format_bytes(least_spmem)} for "
            f"{chip.sparse_lanes} lanes, not {format_bytes(chip.spmem)}"
        )


def _interconnect(chip: "Chip") -> Iterator[str]:
    least, most = least_link_width(chip.row_bytes), min(chip.row_bytes, 128)
    if chip.links not in (0, 4, 6):
        yield f"links must be 0, 4 or 6, not {chip.links}"
    if chip.links and not least <= chip.link_width <= most:
        yield (
            f"link_width must be from {least} to {most} at size {chip.size}, not {chip.link_width}"
        )
    if chip.cube == 1:
        yield "cube must be 0, or from 2 up, not 1"


def _hbm(chip: "Chip") -> Iterator[str]:
    if chip.hbm % PAGE_BYTES:
        yield f"hbm must be a multiple of 4 KiB, not {format_bytes(chip.hbm)}"
    if chip.hbm > 1 << chip.axi.addr_width:
        yield (
            f"hbm of {format_bytes(chip.hbm)} needs more than the {chip.axi.addr_width} bits "
            "of axi.addr_width; shrink one or widen the other"
        )
    if chip.axi.data_width > 8 * chip.row_bytes:
        yield (
            f"axi.data_width must be at most {8 * chip.row_bytes}, one VMEM row at size "
            f"{chip.size}, not {chip.axi.data_width}"
        )


def _wide(chip: "Chip") -> Iterator[str]:
    most_sublanes = chip.size * ALUS // chip.vector_alus
    most_subbanks = gcd(chip.vmem_rows, MOST_VMEM_BANKS) // chip.vmem_banks
    if chip.mxus % chip.mxu_ports:
        yield (
            f"mxu_ports must divide the {chip.mxus} MXUs, and {chip.mxu_ports} does not; "
            f"{gcd(chip.mxus, chip.mxu_ports)} would"
        )
    if chip.weight_rows > 1 and chip.mxu_ports != chip.mxus:
        ports = f", or mxu_ports to {chip.mxus}" * (chip.mxus.bit_count() == 1)
        yield (
            f"weight_rows of {chip.weight_rows} needs a port for each of the {chip.mxus} MXUs, "
            f"and mxu_ports is {chip.mxu_ports}; set weight_rows to 1{ports}"
        )
    if chip.sublanes > most_sublanes:
        yield (
            f"the vector unit takes at most a tile of {chip.size} rows in a cycle, so with "
            f"{chip.vector_alus} ALUs sublanes must be at most {most_sublanes}, not {chip.sublanes}"
        )
    if chip.vmem_subbanks > most_subbanks:
        yield (
            f"VMEM has at most {MOST_VMEM_BANKS} banks in all, with as many rows in each, so "
            f"vmem_subbanks must be at most {most_subbanks}, not {chip.vmem_subbanks}"
        )


def _narrow(chip: "Chip") -> Iterator[str]:
    port = chip.port_width or 8 * chip.row_bytes
    vector = 8 * max(map(chip.vector_bytes, chip.rates))
    if port.bit_count() != 1 or not vector <= port <= 8 * chip.row_bytes:
        yield (
            f"a port feeds an MXU, and is at most a row, so port_width must be a power of two from "
            f"{vector} to {8 * chip.row_bytes}, not {chip.port_width}"
        )
    if chip.axi.data_width > port:
        yield f"axi.data_width must be at most the port_width, {port}, not {chip.axi.data_width}"
    least, most = max(chip.size // MOST_PARTS, 1), port // 32
    if chip.lanes.bit_count() != 1 or not least <= chip.lanes <= most:
        yield (
            f"a lane takes 32 bits of a port, and a row takes at most {MOST_PARTS} cycles, so "
            f"vector_lanes must be a power of two from {least} to {most}, not {chip.vector_lanes}"
        )
    for key, is_narrow, needs in (
        ("port_width", chip.port_bytes < chip.row_bytes, _ONE_OF_EACH),
        ("vector_lanes", chip.lanes < chip.size, _ONE_PIPE),
        ("narrow_control", chip.narrow_control, _ONE_OF_EACH),
        ("macs_per_dsp", chip.macs_per_dsp > 1, {"weight_rows": 1}),
    ):
        if is_narrow and (wide := [k for k, value in needs.items() if getattr(chip, k) != value]):
            has = " and ".join(f"{k} of {getattr(chip, k)}" for k in wide)
            change = " and ".join(f"{k} to {needs[k]}" for k in wide)
            yield f"{key} of {str(getattr(chip, key)).lower()} does not go with {has}; set {change}"
    if chip.macs_per_dsp > 1 and chip.rates != {INT8: 1}:
        yield (
            "macs_per_dsp of 2 is for cells with one int8 MAC and nothing else; set it to 1, or "
            "formats.int8 to 1 and the other formats to 0"
        )
