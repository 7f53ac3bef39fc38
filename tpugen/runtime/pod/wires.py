"""The simulated wires between the chips: their delay, and the harm that they do."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.arch.planner import Plan
from tpugen.arch.topology import UNPLUGGED

# A flit is a row of bytes, as in harness.cpp: these two, and then its data.
VALID, LAST, FLAGS = 0, 1, 2


@dataclass(frozen=True)
class SimulatedWires:
    """How the wires behave. A flit takes ``latency`` cycles.

    On every link, a share ``corrupt`` of the flits have a random byte or their framing changed, and
    a share ``drop`` vanish. Nothing crosses a ``cut`` (chip, link) either way, nor enters or leaves
    one of the ``dark_cubes``. The model knows only those last two.
    """

    latency: int = 16
    corrupt: float = 0.0
    drop: float = 0.0
    seed: int = 0
    cut: Collection[tuple[int, int]] = ()
    dark_cubes: Collection[int] = ()

    def __post_init__(self) -> None:
        def whole(value: object, most: int) -> bool:
            return isinstance(value, Integral) and 0 <= int(value) <= most

        shares = (self.corrupt, self.drop)
        rules = {
            "latency must be from 1 to 10,000": whole(self.latency, 10_000) and self.latency > 0,
            "corrupt and drop must be from 0 to 1": all(
                isinstance(share, Real) and 0 <= float(share) <= 1 for share in shares
            ),
            "seed must be from 0 to 2**30": whole(self.seed, 1 << 30),
            "cut must hold (chip, link) pairs": isinstance(self.cut, Collection)
            and all(isinstance(x, Iterable) and len(tuple(x)) == 2 for x in self.cut),
            "dark_cubes must hold numbers": isinstance(self.dark_cubes, Collection)
            and all(whole(cube, 1 << 30) for cube in self.dark_cubes),
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"{rule}, in {self}")

    @property
    def timeout(self) -> int:
        """The cycles after which a link counts as down: some sixty attempts at a packet."""
        return 64 * (2 * self.latency + 100)

    def working(self, plan: Plan) -> np.ndarray:
        """The plan's ``neighbours``, less the wires that carry nothing."""
        neighbours = plan.neighbours.copy()
        if self.dark_cubes and not plan.cubes:
            raise InputError("this pod has no cubes to darken; make it from plan_slice")
        for chip, link in self.cut:
            known = chip in range(len(neighbours)) and link in range(neighbours.shape[1])
            if not known or (far := plan.neighbours[int(chip), int(link)]) == UNPLUGGED:
                raise InputError(f"a {plan.topology} has no wire at link {link} of chip {chip}")
            neighbours[int(chip), int(link)] = neighbours[far, int(link) ^ 1] = UNPLUGGED
        dark = np.flatnonzero(np.isin(plan.cubes, list(self.dark_cubes)))
        neighbours[dark] = neighbours[np.isin(neighbours, dark)] = UNPLUGGED
        return neighbours

    def damage(self, flits: np.ndarray, window: int, wires: range, *, of: int) -> None:
        """Harms one window's ``flits``, which have a row for each of ``wires``.

        The harm is drawn for all the pod's wires, so it does not depend on how ranks share them.
        """
        if not (self.corrupt or self.drop):
            return
        random = np.random.default_rng([self.seed, window])
        hit, lost, byte, bits = random.random((4, of, flits.shape[1]))[:, wires.start : wires.stop]
        wire, cycle = np.nonzero(hit < self.corrupt)
        byte = LAST + (byte[wire, cycle] * (flits.shape[2] - LAST)).astype(int)
        bits = np.where(byte == LAST, 1, 1 + bits[wire, cycle] * 255).astype(np.uint8)
        flits[wire, cycle, byte] ^= bits
        flits[lost < self.drop, VALID] = 0
