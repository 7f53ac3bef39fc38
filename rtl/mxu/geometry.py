"""The widths, latencies and payloads that follow from an MXU's settings."""

from collections.abc import Callable, Mapping
from typing import Self

from amaranth import Const, Mux, Value, unsigned
from amaranth.lib import data
from amaranth.utils import exact_log2

from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.formats import DTYPE_BITS, DTYPES, FORMATS, INT8, Format
from tpugen.arch.widths import unpacks
from tpugen.rtl.common import parameters
from tpugen.rtl.common.logic import any_of
from tpugen.rtl.common.types import View
from tpugen.rtl.control import CoreBits
from tpugen.rtl.mxu.multipliers import MULTIPLIERS

_FULL_WIDTH = CoreBits()


def _rates(formats: Mapping[str, int]) -> dict[Format, int]:
    """In the order in which the formats are declared, whatever the caller's."""
    example = "MACs per cell by format, such as {'int8': 1}"
    parameters.require("formats", formats, isinstance(formats, Mapping), example)
    for name, rate in formats.items():
        parameters.choice("each key of formats", name, FORMATS)
        parameters.count(f"formats[{name!r}]", rate, 0, 2 // FORMATS[name].element_bytes)
    parameters.require("formats", formats, any(formats.values()), example)
    return {f: formats[f.name] for f in FORMATS.values() if formats.get(f.name)}


def belongs_to(dtype: Value, format: Format) -> Value:
    return any_of(dtype == t.code for t in DTYPES.values() if t.format is format)


class Geometry:
    """One MXU: ``size`` cells a side, each of which does so many MACs of ``formats``.

    It takes ``weight_rows`` vectors of weights in a cycle, and gives sums as wide as a port of
    ``port_bytes``. ``macs_per_dsp`` columns share a cell. If its feeder ``unpacks``, weights may
    be packed.
    """

    def __init__(
        self,
        *,
        size: int,
        formats: Mapping[str, int],
        adder_depth: int,
        bank_rows: int,
        weight_rows: int,
        port_bytes: int | None,
        macs_per_dsp: int,
        bits: CoreBits = _FULL_WIDTH,
        unpacks: bool = False,
    ) -> None:
        parameters.power_of_two("size", size, 4, 256)
        parameters.count("adder_depth", adder_depth, 1, 5)
        parameters.power_of_two("bank_rows", bank_rows, 8)
        parameters.count("weight_rows", weight_rows, 1, 2)
        parameters.count("macs_per_dsp", macs_per_dsp, 1, 2)
        self.rates = rates = _rates(formats)
        packs = macs_per_dsp == 1 or (rates, weight_rows) == ({INT8: 1}, 1)
        rule = "1, unless formats is {'int8': 1} and weight_rows is 1"
        parameters.require("macs_per_dsp", macs_per_dsp, packs, rule)
        # The bytes of a vector that belong to one row of cells.
        self.word_bytes = max(self.cell_bytes(format) for format in rates)
        port_bytes = 4 * size if port_bytes is None else port_bytes
        parameters.power_of_two("port_bytes", port_bytes, self.word_bytes * size, 4 * size)

        self.size, self.bank_rows, self.adder_depth = size, bank_rows, adder_depth
        self.weight_rows, self.port_bytes = weight_rows, port_bytes
        self.macs_per_dsp, self.bits, self.unpacks = macs_per_dsp, bits, unpacks
        self.multipliers = {
            format: MULTIPLIERS[format](rate=rate, adder_depth=adder_depth)
            for format, rate in rates.items()
        }
        self.integers = any(not format.is_float for format in rates)
        self.floats = any(format.is_float for format in rates)

        # A lone integer product goes straight to its adder, so that both fit one DSP.
        self.term_latency = 2 if self.floats or max(rates.values()) > 1 else 1
        self.term_latency += max(x.latency for x in self.multipliers.values())
        self.adder_latency = adder_depth if self.floats else 1

        self.vector_bits = 8 * self.word_bytes * size
        self.operand = unsigned(max(x.bits for x in self.multipliers.values()))
        self.format_index = range(max(len(rates), 2))
        self.accumulator = range(ACCUMULATOR_BANKS * bank_rows)
        # A row of sums drains in parts. A drain names the part in its low bits, and then the row.
        self.part_bits = exact_log2(4 * size // port_bytes)
        self.drain = range(ACCUMULATOR_BANKS * bank_rows << self.part_bits)
        # A vector starts at a multiple of `size` bytes. A port has room for up to four such slots.
        self.slot_bits = exact_log2(port_bytes // size)

        # Extents are given by their last index, so that they need no bit for a full tile.
        self.last_byte = range(self.word_bytes * size)
        self.weights = data.StructLayout(
            {
                "vector": self.vector_bits * weight_rows,  # several are neighbours in the tile
                "dtype": DTYPE_BITS,
                "transposed": 1,  # each is a column of the tile, not a row
                "index": range(max(rates.values()) * size),  # which one the first is
                "last": 1,  # it completes the tile
                "last_byte": self.last_byte,  # of a column
                "last_column": range(size),
            }
        )
        self.activations = data.StructLayout(
            {
                "vector": self.vector_bits,
                "dtype": DTYPE_BITS,
                "last_byte": self.last_byte,
                "next_tile": 1,  # take the next weight tile first
                "accumulator": self.accumulator,
                "accumulate": 1,  # add to that row, rather than replace it
                "notify": 1,  # pulse `done` once the row is written
            }
        )

    @classmethod
    def of(cls, chip: Chip) -> Self:
        return cls(
            size=chip.size,
            formats=chip.formats,
            adder_depth=chip.adder_depth,
            bank_rows=chip.bank_rows,
            weight_rows=chip.weight_rows,
            port_bytes=chip.port_bytes,
            macs_per_dsp=chip.macs_per_dsp,
            bits=CoreBits.of(chip),
            unpacks=unpacks(chip),
        )

    def cell_bytes(self, format: Format) -> int:
        return self.rates[format] * format.element_bytes

    def by_format(self, dtype: Value, choice: Callable[[Format], Value | int]) -> Value:
        """``choice`` of the format that ``dtype`` belongs to. With one format, it is free."""
        first, *others = self.rates
        value = choice(first)
        for format in others:
            value = Mux(belongs_to(dtype, format), choice(format), value)
        return Const(value) if isinstance(value, int) else value

    def by_column_bytes(self, weights: View, choice: Callable[[int], Value | int]) -> Value:
        """``choice`` of the bytes that a column has in each line of ``weights``."""
        plain = self.by_format(weights.dtype, lambda format: choice(format.element_bytes))
        return Mux(weights.packed.any(), choice(1), plain) if self.unpacks else plain
