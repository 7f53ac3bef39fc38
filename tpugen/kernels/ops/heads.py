"""Several heads in one block, so that the work on one can overlap that on another.

Heads that lie side by side in their tensor stay so. Narrow ones then share a vector, and the
cross-lane unit takes them apart, where DMA would take a cycle for each row of each.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tpugen.kernels import lang as tl
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import Array, Block, Ref, Tensor
from tpugen.kernels.lang.body import current, rotated
from tpugen.kernels.lang.extents import Extent


def lie_side_by_side(x: Tensor, size: int) -> bool:
    """Of (..., heads, rows, width), and so that no head lies across the edge of a vector."""
    width, each = x.shape[-1], x.itemsize
    packed = len(x.shape) > 2 and (x.strides[-3], x.strides[-1]) == (width * each, each)
    return packed and width > 1 and (width % size == 0 or size % width == 0)


def fill_vectors(x: Tensor, heads: int, size: int) -> bool:
    """Whether so many may share a block: side by side, they must fill one vector or whole ones."""
    columns = heads * x.shape[-1]
    return not lie_side_by_side(x, size) or columns < size or columns % size == 0


def block_of_heads(
    x: Tensor, heads: int, rows: int, size: int, index: Callable[..., Sequence[Value]]
) -> Block:
    """``index`` has all axes but the last, and counts groups of ``heads``."""
    ones, width = (1,) * (len(x.shape) - 2), x.shape[-1]
    if heads == 1 or not lie_side_by_side(x, size):
        shape = (*ones[1:], heads, rows, width)[-len(x.shape) :]
        return Block(x, shape, lambda *ids: (*index(*ids), 0))
    (*outer, count, length, _), (*steps, _, pitch, each) = x.shape, x.strides
    joined = replace(x, shape=(*outer, length, count * width), strides=(*steps, pitch, each))

    def swapped(*ids: Value) -> Sequence[Value]:
        *others, group, row = index(*ids)
        return *others, row, group

    return Block(joined, (*ones[1:], rows, heads * width), swapped)


class Heads:
    """The ``count`` heads of ``tensor`` in a block from :func:`block_of_heads`."""

    def __init__(self, block: Ref, count: int, tensor: Tensor) -> None:
        self._block, self._count, self._width = block, count, tensor.shape[-1]
        self._size = block.lowering.chip.size
        self._joined = count > 1 and lie_side_by_side(tensor, self._size)
        self._in_a_vector = max(self._size // self._width, 1) if self._joined else 1

    def __getitem__(self, number: int) -> Ref:
        """A block that holds that head, to be read."""
        vectors, lane = self._place(number)
        if lane:
            moved = tl.scratch(vectors.dtype, vectors.rows, vectors.columns)
            moved[...], vectors = rotated(vectors[...], lane), moved
        return vectors._window((slice(None), slice(self._width)))

    def room(self, rows: Extent) -> Ref | None:
        """For sums that :meth:`write` will move across lanes, and so must read whole."""
        if self._in_a_vector == 1:
            return None
        room = tl.scratch("float32", rows, min(self._size, self._block.columns.most))
        with tl.when(current().steps_taken == 0):
            room[...] = 0
        return room

    def write(self, rows: slice, results: Sequence[tuple[Array, Array]]) -> None:
        """Each head's values, times a factor for each row."""
        for first in range(0, self._count, self._in_a_vector):
            vectors = self._place(first)[0]._window(rows)
            (values, factor), *others = results[first : first + self._in_a_vector]
            joined = values * factor
            for place, (values, factor) in enumerate(others, 1):
                lane, columns = place * self._width, tl.iota(values.columns, 1)
                joined = tl.where(
                    columns < lane, joined, rotated(values, self._size - lane) * factor
                )
            vectors[...] = joined

    def _place(self, number: int) -> tuple[Ref, int]:
        """The vectors that hold a head, and the lane at which it starts."""
        block, width = self._block, self._width
        if self._count == 1:
            return block, 0
        if not self._joined:
            height = block.rows.most // self._count
            return block._window(slice(number * height, (number + 1) * height)), 0
        start = number * width - (lane := number * width % self._size)
        stop = min(start + max(width, self._size), block.columns.most)
        return block._window((slice(None), slice(start, stop))), lane
