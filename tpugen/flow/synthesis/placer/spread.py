"""Finds the rough place of every group, by gradient descent on wire length and crowding.

Crowding is electrostatic, as in ePlace (Lu et al., 2015): each kind of slot has a field in which
groups are charges and sites are the opposite ones. Unconnected fillers take up the spare room.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tpugen.flow.synthesis.placer import fabric
from tpugen.flow.synthesis.placer.fabric import COLUMNS, ROWS, Slot
from tpugen.flow.synthesis.placer.netlist import Integers, Netlist, owners
from tpugen.flow.synthesis.placer.timing import Floats, Timing

_STEPS = 1800
# Each of these moves from its first value to its second, by the same factor in every step.
_CROWDING, _BLUR, _STRIDE = (1e-8, 3e-3), (6.0, 0.4), (1.0, 0.15)
_TIMING_SHARE = 0.2  # the weight of all slow wires, for each net
_ACROSS = 1.35  # hard blocks lie in rows, which crowds the horizontal wires


class _Kind(NamedTuple):
    slots: int  # in a tile
    share: float  # that is filled, if the design needs no more
    filler: int  # slots in one
    blur: float  # in tiles
    strength: float


_KINDS = {
    Slot.LUT: _Kind(8, 0.72, 4, 0.7, 1),
    Slot.FF: _Kind(8, 0.72, 4, 1.0, 1),
    Slot.RAM: _Kind(1, 1.0, 1, 2.0, 1000),
    Slot.DSP: _Kind(1, 1.0, 1, 2.0, 1000),
}


def net_weights(netlist: Netlist) -> Floats:
    """How much longer than half its bounding box a net with so many pins tends to be."""
    return np.maximum(1, 0.42 * np.sqrt(np.diff(netlist.first_pin)) + 0.27).astype(np.float32)


class _Field:
    """The crowding of one kind of slot, on the groups that claim it and on its own fillers."""

    def __init__(self, netlist: Netlist, kind: Slot, first_filler: int) -> None:
        slots, share, filler, blur, strength = _KINDS[kind]
        room = fabric.sites()[:, :, kind : kind + slots].sum(2).astype(np.float32)
        ours = (netlist.claim_slot >= kind) & (netlist.claim_slot < kind + slots)
        points, charges = np.unique(netlist.claim_point[ours], return_counts=True)
        self.fillers = max(int((share * room.sum() - charges.sum()) / filler), 0)
        self.points = np.concatenate([points, first_filler + np.arange(self.fillers)])
        self._charges = np.concatenate([charges, [filler] * self.fillers]).astype(np.float32)
        self._room = room * (self._charges.sum() / room.sum())
        self.used = len(points) > 0

        def modes(tiles: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            frequency = np.pi * np.arange(tiles) / tiles
            phase = np.outer(np.arange(tiles) + 0.5, frequency)
            return frequency, np.cos(phase), np.sin(phase) * frequency

        (u, self._cos_x, self._sin_x), (v, self._cos_y, self._sin_y) = modes(COLUMNS), modes(ROWS)
        squared = u**2 + v[:, None] ** 2
        self._response = (
            strength * np.exp(-squared * blur**2 / 2) / np.where(squared, squared, np.inf)
        )
        self._response[0] /= 2
        self._response[:, 0] /= 2

    def push(self, places: Floats) -> Floats:
        """The force on each of ``points``."""
        whole = places[:, self.points].astype(np.int32)
        x, y = places[:, self.points] - whole.astype(np.float32)
        tiles = whole[1] * COLUMNS + whole[0] + np.array([[0], [1], [COLUMNS], [COLUMNS + 1]])
        shares = self._charges * np.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y])
        density = np.bincount(tiles.ravel(), shares.ravel(), ROWS * COLUMNS).reshape(ROWS, COLUMNS)
        potential = self._cos_y.T @ (density - self._room) @ self._cos_x * self._response
        fields = (self._cos_y @ potential @ self._sin_x.T, self._sin_y @ potential @ self._cos_x.T)
        return np.stack([(f.astype(np.float32).take(tiles) * shares).sum(0) for f in fields])


def _wire_pull(netlist: Netlist) -> Callable[[Floats, float], Floats]:
    """The gradient of the nets' lengths along one axis, with their ends blurred over some tiles."""
    net, points = owners(netlist.first_pin).astype(np.intp), netlist.pin_point.astype(np.intp)
    weights = net_weights(netlist)

    def pull(places: Floats, blur: float) -> Floats:
        # In double precision, no place on the part can overflow the exponential.
        grown = np.exp((places.astype(np.float64) - COLUMNS / 2) / blur).take(points)
        shrunk = 1 / grown
        high, low = (x * (weights / np.bincount(net, x)).take(net) for x in (grown, shrunk))
        return np.bincount(points, high - low, len(places)).astype(np.float32)

    return pull


def rough_places(netlist: Netlist, timing: Timing, random: np.random.Generator) -> Integers:
    """The column and the row of each group's first point."""
    groups, points = len(netlist.slides), int(netlist.first_point[-1])
    fields, total = [], points
    for kind in _KINDS:
        if (field := _Field(netlist, kind, total)).used:
            fields.append(field)
            total += field.fillers
    owner = np.concatenate([netlist.point_group, groups + np.arange(total - points)])
    starts = np.searchsorted(owner, np.arange(owner[-1] + 1))
    offset = (np.arange(total) - starts[owner]).astype(np.float32)
    lowest, highest = 2, np.array([[COLUMNS - 3], [ROWS - 3]], np.float32).repeat(len(starts), 1)
    highest[0] -= np.maximum.reduceat(offset, starts)

    where = random.uniform(lowest, highest).astype(np.float32)
    where[:, :groups] = random.normal([[COLUMNS / 2], [ROWS / 2]], 0.5, (2, groups))
    wire_pull = _wire_pull(netlist)
    momentum, scale = np.zeros_like(where), np.zeros(len(starts), np.float32)
    for step in range(_STEPS):
        done = step / _STEPS
        crowding, blur, stride = (a * (b / a) ** done for a, b in (_CROWDING, _BLUR, _STRIDE))
        places = where.take(owner, 1)
        places[0] += offset
        gradient = np.stack([wire_pull(axis, blur) for axis in places])
        gradient[0] *= _ACROSS
        if step % 8 == 0 and done > 0.3:
            timing.update(places, _TIMING_SHARE * len(netlist.first_pin))
        slow = timing.slow()
        source, sink = timing.source[slow], timing.sink[slow]
        for axis, along in zip(places, gradient, strict=True):
            tension = timing.weights[slow] * np.tanh((axis[source] - axis[sink]) / blur)
            along += np.bincount(source, tension, total) - np.bincount(sink, tension, total)
        for field in fields:
            gradient[:, field.points] -= crowding * field.push(places)
        gradient = np.add.reduceat(gradient, starts, 1)

        # Adam, with one scale for both axes.
        momentum += 0.1 * (gradient - momentum)
        scale += max(0.02, 1 / (step + 1)) * ((gradient**2).sum(0) - scale)
        where -= stride * momentum / (np.sqrt(scale) + 1e-12)
        np.clip(where, lowest, highest, out=where)
    return np.rint(where[:, :groups]).astype(np.int32)
