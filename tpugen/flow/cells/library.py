"""A library of standard cells: which ones synthesis may use, and a block's driver and load."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median_low

from tpugen.arch.errors import InputError
from tpugen.arch.files import read_bytes
from tpugen.arch.text_file import decode_text
from tpugen.flow.cells.liberty import Group, parse

_MOST_BYTES = 512 << 20
_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_FAN_OUT = 4
_NUMERIC = {"area", "capacitance", "default_input_pin_cap", "nom_voltage", "values"}
_NUMERIC |= {"index_1", "index_2", "index_3"}

# Cells for some special purpose, which a mapper would take for a small gate. Libraries mark them
# in one of these ways, or only by name.
_SPECIAL = ("dont_use", "pad_cell", "is_isolation_cell", "is_level_shifter", "always_on")
_SPECIAL += ("retention_cell", "switch_cell_type", "clock_gating_integrated_cell", "is_macro_cell")
_SPECIAL_NAME = re.compile(
    r"(?:^|_)(?:lpflow|iso|probe|dly|del(?:ay|\d)|hold|clkdly|clkbuf|clkinv|ckbuf|ckinv|se?df|scan"
    r"|pad|decap|diode|antenna|fill|tap)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Cell:
    name: str
    group: Group

    @cached_property
    def pins(self) -> dict[str, Group]:
        return {name: pin for pin in self.group.each("pin") for name in pin.names}

    @cached_property
    def inputs(self) -> list[str]:
        return self._facing("input")

    @cached_property
    def outputs(self) -> list[str]:
        return self._facing("output")

    @property
    def state(self) -> Group | None:
        """What makes it a flip-flop or a latch."""
        return next(self.group.each("ff", "latch"), None)

    def has(self, kind: str) -> bool:
        """Whether some pin has a group of this kind."""
        return any(any(pin.each(kind)) for pin in self.pins.values())

    @property
    def is_banned(self) -> bool:
        return (
            any(map(self.group.says, _SPECIAL))
            or any(self.group.each("test_cell"))
            or any("three_state" in pin.attributes for pin in self.pins.values())
            or bool(_SPECIAL_NAME.search(self.name))
        )

    @property
    def is_buffer(self) -> bool:
        functions = [self.pins[name].attributes.get("function", "") for name in self.outputs]
        return len(self.inputs) == 1 and [x.strip("() ") for x in functions] == self.inputs

    def _facing(self, direction: str) -> list[str]:
        return [x for x, pin in self.pins.items() if pin.attributes.get("direction") == direction]


@dataclass(frozen=True)
class CellLibrary:
    """``farads``, ``volts`` and ``seconds`` are the units of the figures in its groups."""

    path: Path
    text: str
    group: Group
    cells: Mapping[str, Cell]
    farads: float
    volts: float
    seconds: float

    @property
    def banned(self) -> list[str]:
        return [name for name, cell in self.cells.items() if cell.is_banned]

    @property
    def has_timing(self) -> bool:
        return any(cell.has("timing") for cell in self.cells.values())

    @property
    def has_power(self) -> bool:
        return any(cell.has("internal_power") for cell in self.cells.values())

    @cached_property
    def driver(self) -> Cell:
        """What is taken to drive each input of a block: the buffer of middling size."""
        buffers = [cell for cell in self.cells.values() if cell.is_buffer and not cell.is_banned]
        if not buffers:
            raise InputError(f"{self.path} has no buffer that synthesis may use")
        area = median_low(cell.group.number("area") for cell in buffers)
        return next(cell for cell in buffers if cell.group.number("area") == area)

    @property
    def load(self) -> float:
        """The farads that are taken to hang on each output of a block: four such buffers."""
        return _FAN_OUT * self.capacitance(self.driver.pins[self.driver.inputs[0]])

    def capacitance(self, pin: Group) -> float:
        return self.farads * pin.number("capacitance", self.group.number("default_input_pin_cap"))


def read_library(path: Path) -> CellLibrary:
    text = decode_text(read_bytes(path, _MOST_BYTES), path) + "\n"
    try:
        group = parse(text)
        cells = {name: Cell(name, cell) for cell in group.each("cell") for name in cell.names}
        if not cells:
            raise ValueError("it has no cells")
        _check_numbers(group)
        units = {"capacitive_load_unit": "1pf", "voltage_unit": "1V", "time_unit": "1ns"}
        scales = (_unit(name, group.attributes.get(name, usual)) for name, usual in units.items())
        library = CellLibrary(path, text, group, cells, *scales)
    except ValueError as error:
        raise InputError(f"{path} is not a usable Liberty file: {error}") from None
    usable = (cell.state for cell in cells.values() if not cell.is_banned)
    if not any(state and state.kind == "ff" for state in usable):
        raise InputError(f"{path} has no flip-flop that synthesis may use")
    return library


def _check_numbers(group: Group) -> None:
    """Raises ``ValueError`` now, and not in the middle of some later step."""
    for attribute in group.attributes.keys() & _NUMERIC:
        group.numbers(attribute)
    for inner in group.groups:
        _check_numbers(inner)


def _unit(name: str, text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*)[\s,]*([munpf]?)[fvs]", text.lower())):
        raise ValueError(f"{name} must be a number and a unit, not {text!r}")
    return float(match[1]) * _PREFIXES[match[2]]
