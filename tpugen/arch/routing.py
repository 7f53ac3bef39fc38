"""Routing tables, and the proof that they cannot deadlock.

A table has an entry for each destination: a link, plus ``SECOND_CHANNEL`` or not. Routes are
shortest, and finish one axis before the next. A packet takes channel 0 while it has the axis's
wraparound link ahead of it, and channel 1 otherwise, so neither channel's buffers form a ring.
"""

from graphlib import CycleError, TopologicalSorter
from itertools import product

import numpy as np

from tpugen.arch.errors import MismatchError
from tpugen.arch.ici import link_name
from tpugen.arch.topology import UNPLUGGED, Topology

SECOND_CHANNEL = 8
_ENTRIES = 2 * SECOND_CHANNEL


def _shortest_moves(topology: Topology, *, upward: bool) -> np.ndarray:
    """For each difference of coordinates, the steps to take along each axis.

    Among equally short routes, the fewest steps along the first axis win, then along the second, so
    that the rest of a route is always the route from there. Ties of sign go ``upward``, or down.
    """
    spans = [np.arange(1 - extent, extent) for extent in topology.extents]
    offsets = np.stack(np.meshgrid(*spans, indexing="ij"), -1)
    best, best_rank, scale = offsets, np.inf, 8 * max(topology.extents)
    # A twist moves the long axes too, so they may have to wrap further.
    reach = range(-2, 3) if topology.kind == "twisted" else range(-1, 2)
    for turns in product(reach, repeat=len(topology.wraps)):
        moves = offsets + np.array(turns, int) @ topology.wraps
        rank = abs(moves).sum(-1)
        for axis in range(len(spans)):
            rank = rank * scale + abs(moves[..., axis])
        for axis in range(len(spans)):
            rank = 2 * rank + ((moves[..., axis] < 0) == upward)
        best = np.where((rank < best_rank)[..., None], moves, best)
        best_rank = np.minimum(rank, best_rank)
    return best


def _seen_from(topology: Topology, place: np.ndarray, by_offset: np.ndarray) -> np.ndarray:
    """What ``by_offset`` has for each destination in turn, from the chip at ``place``."""
    window = (slice(k - 1 - x, 2 * k - 1 - x) for x, k in zip(place, topology.extents, strict=True))
    return by_offset[tuple(window)].ravel(order="F")


def routing_tables(topology: Topology) -> np.ndarray:
    """A row for each chip. Its entry for the chip itself is never used."""
    tables = np.zeros((topology.chips, topology.chips), np.uint8)
    if topology.chips == 1:
        return tables
    up, down = (_shortest_moves(topology, upward=upward) for upward in (True, False))
    # Ties go up or down as on a chessboard, which loads both directions alike.
    white = np.indices(up.shape[:-1]).sum(0)[..., None] % 2 == 0
    first_legs = []
    for moves in (np.where(white, up, down), np.where(white, down, up)):
        axis = np.argmax(moves != 0, axis=-1)
        steps = np.take_along_axis(moves, axis[..., None], -1)[..., 0]
        first_legs.append(((2 * axis + (steps < 0)).astype(np.uint8), abs(steps).astype(np.int16)))
    for chip, place in enumerate(topology.coordinates):
        links, steps = (_seen_from(topology, place, x) for x in first_legs[place.sum() % 2])
        to_the_edge = np.stack([np.array(topology.extents) - 1 - place, place], -1).ravel()
        tables[chip] = links + SECOND_CHANNEL * (steps <= to_the_edge[links])
    return tables


def journeys(topology: Topology) -> list[tuple[int, frozenset[int]]]:
    """For the way from chip 0 to each chip: its hops, and the links that such ways may take."""
    origin = topology.coordinates[0]
    found = []
    for axis in range(len(topology.extents)):
        moves = (_shortest_moves(topology, upward=upward)[..., axis] for upward in (True, False))
        found.append([_seen_from(topology, origin, x) for x in moves])
    return [
        (
            int(abs(steps[:, 0]).sum()),
            frozenset(
                2 * axis + (n < 0) for axis, own in enumerate(steps.tolist()) for n in own if n
            ),
        )
        for steps in np.moveaxis(np.array(found), -1, 0)
    ]


def total_distance(topology: Topology) -> int:
    """The links on the routes from every chip to every other."""
    hops = abs(_shortest_moves(topology, upward=True)).sum(-1)
    return sum(int(_seen_from(topology, place, hops).sum()) for place in topology.coordinates)


def check_routes(neighbours: np.ndarray, tables: np.ndarray) -> None:
    """Raises :class:`MismatchError` unless every packet arrives, and no buffers wait in a ring.

    A buffer waits for another if some packet goes from it to that one. If those waits have no
    cycle then no route is endless either, and a route ends only at its destination.
    """
    waits: dict[int, list[int]] = {}
    for chip, table in enumerate(tables):
        others = np.arange(len(table)) != chip
        for link in np.unique(table[others] % SECOND_CHANNEL).tolist():
            if link >= neighbours.shape[1] or (peer := int(neighbours[chip, link])) == UNPLUGGED:
                raise MismatchError(f"chip {chip} routes over link {link}, which leads nowhere")
            passing = others & (table % SECOND_CHANNEL == link)
            passing[peer] = False
            turns = np.bincount(table[passing] * _ENTRIES + tables[peer, passing])
            for here, there in (divmod(turn, _ENTRIES) for turn in turns.nonzero()[0].tolist()):
                waits.setdefault(chip * _ENTRIES + here, []).append(peer * _ENTRIES + there)
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as error:
        ring = error.args[1]
        chip, entry = divmod(ring[0], _ENTRIES)
        raise MismatchError(
            f"the routes can deadlock: {len(ring) - 1} buffers wait in a ring, one of them behind "
            f"{link_name(entry % SECOND_CHANNEL)} of chip {chip}"
        ) from None
