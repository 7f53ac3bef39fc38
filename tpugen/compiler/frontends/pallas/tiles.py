"""Arrays of any rank, as the kernel language's matrices.

What a change of shape cannot do by renaming, it does by DMA within VMEM.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from tpugen.compiler.frontends.pallas.views import View, as_matrix, copy
from tpugen.compiler.ir.strides import Shape
from tpugen.kernels.lang.arrays import Array
from tpugen.kernels.lang.body import current, transpose
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.refs import Ref


@dataclass(frozen=True)
class Tile:
    """The last axis makes the columns, unless it is ``upright``, as a reduction along rows is.

    Where all rows or all columns are alike, the ``array`` may have only one. It may also have
    been ``rounded`` to bf16 already, for a product.
    """

    array: Array
    shape: Shape
    upright: bool = False
    rounded: Array | None = None

    @property
    def extents(self) -> tuple[int, int]:
        return (prod(self.shape), 1) if self.upright else as_matrix(self.shape)

    @property
    def is_uniform(self) -> bool:
        return self.array.shape == (1, 1)

    def with_array(self, array: Array) -> "Tile":
        """Other elements, laid out alike."""
        return Tile(array, self.shape, self.upright)


def _storable(x: Array) -> Array:
    return x.astype("int32") if x.dtype == "bool" else x


def bits_of(x: Array) -> int | None:
    """Those of a constant. An operation is an integer too, but not a plain one."""
    return x.kind if type(x.kind) is int else None


def new_block(dtype: str, extents: Sequence[int]) -> Ref:
    """A bool is held as 0 or 1."""
    return current().temporary("int32" if dtype == "bool" else dtype, *map(Extent.of, extents))


def in_block(x: Tile) -> Ref:
    """With all of its rows and columns."""
    array = _storable(x.array)
    if array.shape == x.extents:
        return current().keep(array)
    current().write(block := new_block(array.dtype, x.extents), array)
    return block


def view_of(x: Tile) -> View:
    return View.of_block(in_block(x), x.shape, upright=x.upright)


def read(view: View, dtype: str) -> Tile:
    if not (block := view.block(lowering := current())):
        block = new_block(view.dtype, as_matrix(view.shape))
        copy(lowering.emitter, view, View.of_block(block, view.shape))
    array = lowering.read(block)
    return Tile(array != 0 if dtype == "bool" else array, view.shape)


def write(view: View, x: Tile) -> None:
    x = flat(replace(x, array=_storable(x.array)))
    if block := view.block(lowering := current()):
        return lowering.write(block, x.array)
    lowering.write(block := new_block(view.dtype, x.extents), x.array)
    copy(lowering.emitter, View.of_block(block, x.shape), view)


def whole(x: Tile) -> Array:
    """With all of its rows and columns, as a product or a reduction needs it."""
    if x.array.shape == x.extents:
        return x.array
    return read(View.of_block(in_block(x), x.extents), x.array.dtype).array


def flat(x: Tile) -> Tile:
    if not x.upright or x.is_uniform or x.extents == as_matrix(x.shape):
        return replace(x, upright=False) if x.upright else x
    if as_matrix(x.shape)[0] == 1:
        return Tile(transpose(x.array), x.shape)
    return read(view_of(x), x.array.dtype)


def reshaped(x: Tile, shape: Shape) -> Tile:
    if x.is_uniform or x.extents == as_matrix(shape):
        return Tile(x.array, shape)
    if x.extents[1] == 1:
        return Tile(x.array, shape, upright=True)
    if x.extents == as_matrix(shape)[::-1] and x.extents[0] == 1:
        return Tile(transpose(x.array), shape)
    if not (view := (source := view_of(x)).reshaped(shape)):
        copy(k := current().emitter, source, packed := View.packed(k, source.dtype, x.shape))
        view = packed.reshaped(shape)
    assert view
    return read(view, x.array.dtype)


def broadcast(x: Tile, shape: Shape, axes: Sequence[int] | None = None) -> Tile:
    """``axes`` has the place of each of its own. By default they are the last."""
    if x.shape == shape:
        return x
    own = dict(zip(axes or range(len(shape) - len(x.shape), len(shape)), x.shape, strict=True))
    x = reshaped(x, padded := tuple(own.get(axis, 1) for axis in range(len(shape))))
    if padded == shape:
        return x
    if (x := flat(x)).array.rows.most == 1 or padded[:-1] == shape[:-1]:
        return Tile(x.array, shape)
    view = view_of(x)
    strides = tuple(stride * (n > 1) for stride, n in zip(view.strides, padded, strict=True))
    rows = replace(view, shape=(*shape[:-1], padded[-1]), strides=(*strides[:-1], view.itemsize))
    return Tile(read(rows, x.array.dtype).array, shape)


def transposed(x: Tile, order: Sequence[int]) -> Tile:
    shape, wide = tuple(x.shape[n] for n in order), [n for n in order if x.shape[n] > 1]
    if wide == sorted(wide):
        return reshaped(x, shape)
    if len(wide) == 2:
        matrix = flat(reshaped(x, tuple(x.shape[n] for n in reversed(wide))))
        array = matrix.array if matrix.is_uniform else transpose(matrix.array)
        return reshaped(Tile(array, matrix.shape[::-1]), shape)
    return read(view_of(x).along(order), x.array.dtype)


def sliced(x: Tile, starts: Sequence[int], shape: Shape, strides: Sequence[int]) -> Tile:
    if shape == x.shape or x.is_uniform:
        return replace(x, shape=shape, rounded=None)
    if x.upright:
        column = sliced(Tile(x.array, (*x.shape, 1)), (*starts, 0), (*shape, 1), (*strides, 1))
        return Tile(column.array, shape, upright=True)
    rows, columns = x.array.shape
    own = (*(x.shape[:-1] if rows > 1 else [1] * len(shape[:-1])), columns)
    if all(n == 1 or n == wanted for n, wanted in zip(own, shape, strict=True)):
        return Tile(x.array, shape)
    view = view_of(Tile(x.array, own))
    for axis, item in enumerate(zip(starts, shape, strides, strict=True)):
        view = view.part(axis, *item) if own[axis] > 1 else view
    return Tile(read(view, x.array.dtype).array, shape)


def joined(parts: Sequence[Tile], axis: int, dtype: str) -> Tile:
    first, *others = parts
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
    across = axis == len(shape) - 1 and not first.upright and first.array.columns.most == 1
    if all(x.array is first.array for x in others) and (across or first.is_uniform or not others):
        return Tile(first.array, shape, first.upright)
    if all(x.upright for x in parts):
        columns = [Tile(x.array, (*x.shape, 1)) for x in parts]
        return Tile(joined(columns, axis, dtype).array, shape, upright=True)
    view, start = View.of_block(new_block(dtype, as_matrix(shape)), shape), 0
    for x in parts:
        write(view.part(axis, start, x.shape[axis]), x)
        start += x.shape[axis]
    return read(view, dtype)
