"""Hands out HBM from the top down, as programs lay their buffers from the bottom up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from weakref import WeakSet

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.arch.units import round_up


@dataclass(eq=False)
class Block:
    """It takes whole pages, which are free again once nothing refers to it."""

    offset: int
    size: int


class Heap:
    def __init__(self, capacity: int) -> None:
        self.capacity, self._blocks = capacity, WeakSet[Block]()

    @property
    def floor(self) -> int:
        """All below this is free."""
        return min((block.offset for block in self._blocks), default=self.capacity)

    def place_for(self, size: int, moving: Block | None = None) -> int:
        """The highest that is free, but for the block that is ``moving``, or else -1."""
        size = _pages(size)
        gaps = _gaps([x for x in self._blocks if x is not moving], self.capacity)
        return max((top - size for start, top in gaps if top - start >= size), default=-1)

    def claim(self, offset: int, size: int) -> Block:
        """It may lie within another block, and then outlive it."""
        self._blocks.add(block := Block(offset, size))
        return block


def _gaps(blocks: Iterable[Block], capacity: int) -> Iterator[tuple[int, int]]:
    free = 0
    for block in sorted(blocks, key=lambda block: block.offset):
        yield free, block.offset
        free = max(free, block.offset + _pages(block.size))
    yield free, capacity


def _pages(size: int) -> int:
    return round_up(max(size, 1), PAGE_BYTES)
