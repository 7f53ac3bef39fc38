"""Plans a pod: which chips it takes, how they are joined, and how they route."""

import io
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import isqrt, prod
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import ChipSpec, load_chip
from tpugen.arch.errors import InputError, MismatchError
from tpugen.arch.files import head, read_bytes, write_folder
from tpugen.arch.ici import NEIGHBOUR
from tpugen.arch.optics import AXES, Cubes, SwitchName
from tpugen.arch.routing import check_routes, routing_tables
from tpugen.arch.text_file import decode_text
from tpugen.arch.topology import UNPLUGGED, ShapeSpec, Topology, format_shape, parse_shape

PLAN_FORMAT_VERSION = 1
_FORMAT, _MOST_BYTES = "tpugen plan", 16 << 20


@dataclass(frozen=True, eq=False)
class Plan:
    """A pod, with a row of ``neighbours`` and one of routing ``tables`` for each chip.

    In a slice, ``cubes`` has each chip's cube, and ``switches`` has each optical switch's circuits,
    from a cube's upper face to a cube's lower one. A pod of plain cables has neither.
    """

    topology: Topology
    neighbours: np.ndarray
    tables: np.ndarray
    cubes: tuple[int, ...] = ()
    switches: Mapping[SwitchName, Mapping[int, int]] | None = None

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes ``plan.json`` and ``routes.npy``, in place of an earlier plan's."""
        description = Path(folder, "plan.json")
        switches = [
            {"axis": axis, "place": place, "circuits": sorted(circuits.items())}
            for (axis, *place), circuits in (self.switches or {}).items()
        ]
        fields = {"format": _FORMAT, "version": PLAN_FORMAT_VERSION, "shape": self.topology.extents}
        fields |= {"topology": self.topology.kind, "cubes": self.cubes, "switches": switches}
        np.save(routes := io.BytesIO(), self.tables)
        files = {
            description.name: f"{json.dumps(fields)}\n".encode(),
            "routes.npy": routes.getvalue(),
        }
        # The description vouches for the routes too.
        write_folder(
            Path(folder),
            files,
            lambda _: description.is_file() and _FORMAT.encode() in head(description),
        )


def plan_cables(topology: Topology) -> Plan:
    """A pod whose links are plain cables."""
    return Plan(topology, topology.neighbours, routing_tables(topology))


def plan_slice(
    chip: ChipSpec,
    shape: ShapeSpec,
    topology: str = "torus",
    *,
    failed: Iterable[int] = (),
) -> Plan:
    """Carves a slice of ``shape`` out of the chip's largest pod, from cubes that have not failed.

    The plan's wiring is traced through the switches, and its routes are checked against that.
    """
    chip, shape = load_chip(chip), parse_shape(shape)
    wanted, side = Topology(shape, topology), chip.cube
    chip.check_pod(wanted)
    if not side:
        raise InputError(f"chip {chip.name} has no optical switches; pick v4, or set cube")
    if len(shape) != AXES or any(extent % side for extent in shape):
        raise InputError(
            f"a slice is made of whole cubes of {format_shape([side] * AXES)}, and "
            f"{format_shape(shape)} is not"
        )
    machine = Cubes(chip.most_chips // side**AXES, side)
    healthy = np.array(_healthy_cubes(chip, machine, failed, needed=wanted.chips // side**AXES))
    block_strides = [prod(extent // side for extent in shape[:axis]) for axis in range(AXES)]
    block, places = np.divmod(wanted.coordinates, side)
    cubes = healthy[np.dot(block, block_strides)]

    for axis in range(AXES):
        above = wanted.neighbours[:, 2 * axis]
        for below in np.flatnonzero((places[:, axis] == side - 1) & (above != UNPLUGGED)):
            first, second = np.delete(places[below], axis).tolist()
            machine.switches[axis, first, second].connect(*cubes[[below, above[below]]].tolist())

    return _traced(wanted, machine, cubes, routing_tables(wanted))


def _traced(topology: Topology, machine: Cubes, cubes: np.ndarray, tables: np.ndarray) -> Plan:
    """With the wiring that the switches give, against which the routes are checked."""
    chips, side = machine.number(cubes, topology.coordinates % machine.side), machine.side
    in_slice = np.full(machine.count * side**AXES + 1, UNPLUGGED)  # the last is for UNPLUGGED
    in_slice[chips] = np.arange(len(chips))
    neighbours = in_slice[machine.neighbours()[chips]]
    check_routes(neighbours, tables)
    circuits = {name: switch.circuits for name, switch in machine.switches.items()}
    return Plan(topology, neighbours, tables, tuple(cubes.tolist()), circuits)


def load_plan(folder: str | os.PathLike[str]) -> Plan:
    """Opens what :meth:`Plan.save` wrote, by its folder or its ``plan.json``, and checks it."""
    path = Path(folder, "plan.json") if Path(folder).is_dir() else Path(folder)
    text = decode_text(read_bytes(path, _MOST_BYTES), path)
    routes = read_bytes(path.with_name("routes.npy"), NEIGHBOUR**2 + _MOST_BYTES)
    try:
        stored = json.loads(text)
        if stored["format"] != _FORMAT:
            raise ValueError("it is of another format")
        if stored["version"] > PLAN_FORMAT_VERSION:
            raise ValueError(f"its version is {stored['version']}, from a later tpugen")
        return _restored(stored, read_array(io.BytesIO(routes), allow_pickle=False))
    except (ValueError, TypeError, LookupError, EOFError, RecursionError, MismatchError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"cannot use the plan {path}: {reason}") from None


def _restored(stored: Mapping[str, Any], tables: np.ndarray) -> Plan:
    topology = Topology(stored["shape"] or 1, stored["topology"])
    if tables.shape != (topology.chips,) * 2 or tables.dtype != np.uint8:
        raise ValueError(f"routes.npy is not for a {topology}")
    if not (cubes := np.array(stored["cubes"])).size:
        check_routes(topology.neighbours, tables)
        return Plan(topology, topology.neighbours, tables)
    side = isqrt(len(stored["switches"]) // AXES)
    if (
        cubes.shape != (topology.chips,)
        or not 0 <= cubes.min() <= cubes.max() * side**AXES < NEIGHBOUR
    ):
        raise ValueError("its cubes are not those of a pod")
    machine = Cubes(int(cubes.max()) + 1, max(side, 1))
    for switch in stored["switches"]:
        for upper, lower in switch["circuits"]:
            machine.switches[switch["axis"], *switch["place"]].connect(upper, lower)
    plan = _traced(topology, machine, cubes, tables)
    if (plan.neighbours != topology.neighbours).any():
        raise ValueError(f"its switches do not make a {topology}")
    return plan


def _healthy_cubes(chip: Chip, machine: Cubes, failed: Iterable[int], needed: int) -> list[int]:
    failed = list(failed) if isinstance(failed, Iterable) else [failed]
    for cube in failed:
        if not isinstance(cube, Integral) or cube not in range(machine.count):
            raise InputError(
                f"a pod of {chip.name} has the cubes 0 to {machine.count - 1}, and no {cube!r}"
            )
    healthy = sorted(set(range(machine.count)) - set(failed))
    if len(healthy) < needed:
        raise InputError(
            f"the slice needs {needed} cubes, and {len(healthy)} of the pod's {machine.count} work"
        )
    return healthy
