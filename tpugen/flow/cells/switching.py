"""The energy of a netlist's toggles, from its library's capacitances and tables of internal power.

A toggle costs half of ``C * V**2`` at each pin that it reaches, and the internal energy of each pin
that it passes. Wires, a clock tree and leakage are left out, and every edge is taken to be as steep
as that of the library's driver into its load.
"""

from statistics import fmean

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.flow.cells.liberty import Group
from tpugen.flow.cells.library import CellLibrary
from tpugen.flow.cells.netlist import Netlist


class Switching:
    def __init__(self, netlist: Netlist) -> None:
        library, self._paths = netlist.library, netlist.paths
        volts = library.volts * library.group.number("nom_voltage")
        if not (library.has_power and library.has_timing and volts):
            raise InputError(f"{library.path} must give timing, internal_power and nom_voltage")
        pins = [
            (x, x.cell.pins[name], nets) for x in netlist.instances for name, nets in x.nets.items()
        ]
        loads = np.zeros(netlist.nets)
        for _, pin, nets in pins:
            np.add.at(loads, nets, _capacitance(library, pin))
        slew, unit = _usual_slew(library), library.farads * library.volts**2
        joules = [
            _capacitance(library, pin) * volts**2 / 2
            + unit * _internal(library, pin, loads[nets], slew)
            for _, pin, nets in pins
        ]
        self._joules = np.concatenate(joules)
        self._nets = np.concatenate([nets for _, _, nets in pins])
        self._homes = np.concatenate([instances.homes for instances, _, _ in pins])

    def joules(self, toggles: np.ndarray) -> dict[str, float]:
        """By block, for so many ``toggles`` of each net. A pin counts towards its cell's block."""
        sums = np.bincount(self._homes, self._joules * toggles[self._nets], len(self._paths))
        return dict(zip(self._paths, sums.tolist(), strict=True))


def _capacitance(library: CellLibrary, pin: Group) -> float:
    return library.capacitance(pin) * (pin.attributes["direction"] == "input")


def _usual_slew(library: CellLibrary) -> float:
    output, load = library.driver.pins[library.driver.outputs[0]], np.array([library.load])
    tables = (
        x for arc in output.each("timing") for x in arc.each("rise_transition", "fall_transition")
    )
    return fmean(_look_up(library, table, load, 0.0)[0] for table in tables)


def _internal(library: CellLibrary, pin: Group, loads: np.ndarray, slew: float) -> np.ndarray:
    """The mean over rising and falling, and over the inputs and states that the tables are for."""
    kinds = ("rise_power", "fall_power", "power")
    tables = [table for group in pin.each("internal_power") for table in group.each(*kinds)]
    found = [_look_up(library, table, loads, slew) for table in tables]
    return np.mean(found, axis=0) if found else np.zeros(len(loads))


def _look_up(library: CellLibrary, table: Group, farads: np.ndarray, slew: float) -> np.ndarray:
    """Interpolates within ``table``, and keeps to its edge beyond."""
    templates = library.group.each("lu_table_template", "power_lut_template")
    template = next((x for x in templates if x.names == table.names), table)
    axes = [
        (
            template.attributes[f"variable_{n}"],
            table.numbers(f"index_{n}") or template.numbers(f"index_{n}"),
        )
        for n in (1, 2, 3)
        if f"variable_{n}" in template.attributes
    ]
    values = np.reshape(table.numbers("values"), [len(points) for _, points in axes])
    by_load: list[float] = []
    for axis, (variable, points) in reversed(list(enumerate(axes))):
        if variable == "total_output_net_capacitance":
            by_load = points
        else:
            at = slew if "transition" in variable else 0.0
            weights = [np.interp(at, points, row) for row in np.eye(len(points))]
            values = np.tensordot(values, weights, (axis, 0))
    return np.interp(farads / library.farads, by_load or [0.0], np.ravel(values))
