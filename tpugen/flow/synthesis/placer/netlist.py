"""nextpnr's packed netlist, as the rigid groups that move and the nets between them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpugen.flow.synthesis.placer.fabric import Slot

Integers = NDArray[np.int32]
Cell = Mapping[str, Any]

LUT, FF, WRITE_PORT, RAM, DSP = (
    "TRELLIS_COMB", "TRELLIS_FF", "TRELLIS_RAMW", "DP16KD", "MULT18X18D",
)  # fmt: skip
_CLOCKS = ("CLK", "WCK")
# A LUT RAM's cells, by the ends of their names, and their slots in its tile.
_LUT_RAM = {"RAMW_BLOCK0": 4, "RAMW_BLOCK1": 5} | {f"DPRAM_COMB{n}": n for n in range(4)}


@dataclass(frozen=True)
class Netlist:
    """A *group* is cells that keep their relative places, such as a carry chain and its flip-flops.

    It has a *point* for each tile that it spans, and a *claim* on each slot that it takes. Every
    ``first_*`` array says where each item's run starts in another array, and ends with the total.
    """

    first_point: Integers  # of a group
    first_claim: Integers  # of a group
    slides: Integers  # whether a group may take any of a tile's eight positions
    claim_point: Integers
    claim_slot: Integers
    claim_enable: Integers  # flip-flops in a slice share these, and 0 fits anything
    claim_reset: Integers  # and those in a tile share these
    first_pin: Integers  # of a net
    pin_point: Integers
    claims: Mapping[str, int]  # by the name of a cell

    @property
    def point_group(self) -> Integers:
        return owners(self.first_point)


def owners(firsts: Integers) -> Integers:
    """For each member of the runs that ``firsts`` describes, the number of its run."""
    return np.repeat(np.arange(len(firsts) - 1, dtype=np.int32), np.diff(firsts))


def firsts(lengths: Any) -> Integers:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def pins(cell: Cell, direction: str) -> Iterator[tuple[str, int]]:
    """The ports of ``cell`` that are connected, and their nets. Clocks have wires of their own."""
    for port, nets in cell["connections"].items():
        if nets and cell["port_directions"][port] == direction and not port.startswith(_CLOCKS):
            yield port, nets[0]


def read_netlist(cells: Mapping[str, Cell]) -> Netlist:
    """Cells of other types, such as pins and PLLs, are left for nextpnr to place."""
    groups = list(_groups(cells))
    first_point = firsts([1 + max(tile for _, tile, _ in group) for group in groups])
    claimed = [
        (name, first_point[n] + tile, slot) for n, g in enumerate(groups) for name, tile, slot in g
    ]
    claims = {name: number for number, (name, _, _) in enumerate(claimed) if name}
    for name, cell in cells.items():
        if cell["type"] == WRITE_PORT:
            claims[name] = claims[name.removesuffix("SLICE") + "BLOCK0"]

    nets: dict[int, set[int]] = defaultdict(set)
    for name, claim in claims.items():
        for _, net in (*pins(cells[name], "input"), *pins(cells[name], "output")):
            nets[net].add(claimed[claim][1])
    group_of = owners(first_point).tolist()
    between = [sorted(net) for net in nets.values() if group_of[min(net)] != group_of[max(net)]]

    def array(values: Any) -> Integers:
        return np.fromiter(values, np.int32)

    def sharing(*keys: str) -> Integers:
        kinds: dict[str, int] = {"": 0}
        flip_flops = (cells[n] if n and cells[n]["type"] == FF else None for n, _, _ in claimed)
        described = (_describe(cell, keys) if cell else "" for cell in flip_flops)
        return array(kinds.setdefault(kind, len(kinds)) for kind in described)

    return Netlist(
        first_point=first_point,
        first_claim=firsts([len(group) for group in groups]),
        slides=array(all(t == 0 and s in (Slot.LUT, Slot.FF) for _, t, s in g) for g in groups),
        claim_point=array(point for _, point, _ in claimed),
        claim_slot=array(slot for _, _, slot in claimed),
        claim_enable=sharing("CE", "CEMUX", "GSR"),
        claim_reset=sharing("CLK", "CLKMUX", "LSR", "LSRMUX"),
        first_pin=firsts([len(net) for net in between]),
        pin_point=array(point for net in between for point in net),
        claims=claims,
    )


def _describe(cell: Cell, keys: tuple[str, ...]) -> str:
    return repr([cell["connections"].get(key) or cell["parameters"].get(key) for key in keys])


def _groups(cells: Mapping[str, Cell]) -> Iterator[list[tuple[str, int, int]]]:
    """Each cell's name, tile and slot. A slot with no name must stay empty."""

    def net(name: str, port: str) -> int | None:
        return next(iter(cells[name]["connections"].get(port, ())), None)

    def fed_by(port: str) -> dict[int | None, str]:
        return {net(name, port): name for name in cells if net(name, port) is not None}

    # nextpnr uses DI only for a flip-flop that sits beside its LUT.
    beside, carried = fed_by("DI"), fed_by("FCI")

    def with_flip_flops(luts: Mapping[str, int]) -> list[tuple[str, int, int]]:
        paired = {beside[f]: n for name, n in luts.items() if (f := net(name, "F")) in beside}
        return [
            (name, position // 8, kind + position % 8)
            for kind, found in ((Slot.LUT, luts), (Slot.FF, paired))
            for name, position in found.items()
        ]

    for name, cell in cells.items():
        kind, mode = cell["type"], cell["parameters"].get("MODE", "LOGIC")
        if kind in (RAM, DSP):
            yield [(name, 0, Slot.RAM if kind == RAM else Slot.DSP)]
        elif kind == FF and net(name, "DI") is None:
            yield [(name, 0, Slot.FF)]
        elif kind == WRITE_PORT:
            stem = name.removesuffix("RAMW_SLICE")
            luts = {stem + ending: position for ending, position in _LUT_RAM.items()}
            yield [*with_flip_flops(luts), ("", 0, Slot.FF + 4), ("", 0, Slot.FF + 5)]
        elif kind == LUT and mode in ("LOGIC", "CCU2") and net(name, "FCI") is None:
            chain = [name]
            while following := carried.get(net(chain[-1], "FCO")):
                chain.append(following)
            yield with_flip_flops({lut: position for position, lut in enumerate(chain)})
