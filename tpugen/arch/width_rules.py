"""Which widths go together. Each complaint has the rule, and a value that would keep it."""

from collections.abc import Iterator
from math import gcd
from typing import TYPE_CHECKING

from tpugen.arch.formats import INT8
from tpugen.arch.vector import ALUS

if TYPE_CHECKING:
    from tpugen.arch.chip import Chip

MOST_VMEM_BANKS = 32
MOST_PARTS = 16  # of a row, in the vector unit

_ONE_PIPE = {"sublanes": 1, "vector_alus": ALUS}
_ONE_OF_EACH = _ONE_PIPE | {"mxu_ports": 1, "weight_rows": 1, "hbm_channels": 1}
_ONE_OF_EACH |= {"links": 0, "sparsecores": 0}


def complaints(chip: "Chip") -> Iterator[str]:
    yield from _wide(chip)
    yield from _narrow(chip)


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
