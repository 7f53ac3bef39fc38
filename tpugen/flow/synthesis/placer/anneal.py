"""Turns rough places into legal sites, and anneals them. ``anneal.cpp`` makes the moves."""

import ctypes
from importlib import resources
from pathlib import Path

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.flow.cache import Kind, cached, digest
from tpugen.flow.process import run_process
from tpugen.flow.synthesis.placer import fabric
from tpugen.flow.synthesis.placer.netlist import Integers, Netlist, firsts, owners
from tpugen.flow.synthesis.placer.spread import net_weights
from tpugen.flow.synthesis.placer.timing import Timing
from tpugen.flow.tools import PLATFORM, cxx

_SWEEPS = 200
_TRIES, _REACH = 8, 2  # for each group in a sweep, and how many tiles away
_HOTTEST, _COLDEST = 1.2, 0.12  # in tiles of wire
_TIMING_SHARE = 0.25
_LOAD = 0.1  # a tile costs the square of this times its pins, which evens out the wiring
_MOST_PINS = 12  # a larger net is too slow to measure, so springs draw its pins to their middle
_SPRING = np.dtype([("from", "i4"), ("to", "i4"), ("weight", "f4"), ("near", "f4")])


def _library() -> ctypes.CDLL:
    source = resources.files(__package__ or "").joinpath("anneal.cpp").read_bytes()
    compiler, environment = cxx()
    command = [*compiler, "-O2", "-std=c++17", "-shared", "-fPIC", "anneal.cpp", "-o", "anneal.so"]

    def build(folder: Path) -> None:
        (folder / "anneal.cpp").write_bytes(source)
        run_process(command, log=folder / "build.log", env=environment)

    entry = cached(Kind.PLACER, digest(PLATFORM, source, *command), "building the placer", build)
    return ctypes.CDLL(str(entry.path / "anneal.so"))


def _pointer(array: np.ndarray) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def refine(netlist: Netlist, timing: Timing, rough: Integers) -> tuple[Integers, Integers]:
    """Each point's column and row, and what to add to the slots of each group's claims."""
    n, library = netlist, _library()
    points, groups, sizes = int(n.first_point[-1]), len(n.slides), np.diff(n.first_pin)
    small = sizes <= _MOST_PINS
    in_small = small[owners(n.first_pin)]
    star_pins, star_sizes = n.pin_point[~in_small], sizes[~small]
    star_of = owners(firsts(star_sizes))

    place = np.zeros((points + len(star_sizes), 2), np.int32)
    place[:points] = rough.T[n.point_group]
    place[:points, 0] += np.arange(points) - n.first_point[n.point_group]
    slid = np.zeros(groups, np.int32)
    loads = _LOAD * np.bincount(n.pin_point, minlength=points)
    loads[n.claim_point[n.claim_slot >= fabric.Slot.RAM]] = 0
    numbers = (fabric.COLUMNS, fabric.ROWS, fabric.SLOTS, fabric.NEAR, groups, small.sum())
    arrays = (
        *(n.first_point, n.first_claim, n.slides, n.claim_point, n.claim_slot),
        *(n.claim_enable, n.claim_reset, firsts(sizes[small]), n.pin_point[in_small]),
        *(net_weights(n)[small], loads.astype(np.float32), place, slid),
        np.where(fabric.sites(), -1, -2).astype(np.int32),
    )
    pointers = np.array([x.ctypes.data for x in arrays], np.uintp)
    design = np.array(numbers, np.int32).tobytes() + pointers.tobytes()

    # The largest go first, and then flip-flops with rare resets, which need tiles of their own.
    reset = np.maximum.reduceat(n.claim_reset, n.first_claim[:-1])
    rarity = np.where(reset, np.bincount(reset)[reset], groups)
    order = np.lexsort((rarity, np.where(n.slides, 0, -np.diff(n.first_claim)), n.slides))
    order = order.astype(np.int32)
    if library.settle(design, _pointer(order)) < groups:
        raise InputError("the design is too large to place; shrink it")

    stars = np.zeros(len(star_pins), _SPRING)
    stars["from"], stars["to"] = star_pins, points + star_of
    stars["weight"] = 1.5 / np.sqrt(star_sizes[star_of])
    for sweep in range(_SWEEPS):
        temperature = _HOTTEST * (_COLDEST / _HOTTEST) ** (sweep / (_SWEEPS - 1))
        for axis in place.T:
            axis[points:] = np.rint(np.bincount(star_of, axis[star_pins]) / star_sizes)
        timing.update(place.T, _TIMING_SHARE * len(sizes))
        slow = timing.slow()
        weights = timing.weights[slow]
        pulls = np.rec.fromarrays(
            [timing.source[slow], timing.sink[slow], weights, weights], _SPRING
        )
        springs = np.concatenate([stars, pulls])
        library.sweep(
            design,
            _pointer(springs),
            len(springs),
            ctypes.c_float(temperature),
            _REACH,
            _TRIES,
            sweep,
        )
    return place[:points], slid
