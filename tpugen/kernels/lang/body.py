"""What a kernel's body can do besides arithmetic."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from math import prod

from tpugen.arch.commands import Queue
from tpugen.arch.units import ceil_div
from tpugen.arch.vector import TABLE_ENTRIES, Alu, Bundle, Cross, Op, Source
from tpugen.kernels.errors import KernelError, VmemError
from tpugen.kernels.ir.expressions import Comparison, Expression, Value
from tpugen.kernels.ir.statements import Use
from tpugen.kernels.lang.arrays import INTEGERS, Array, Rotate, checked_axis, lift
from tpugen.kernels.lang.extents import ONE, Extent
from tpugen.kernels.lang.lowering import Lowering
from tpugen.kernels.lang.matrix import PackedLines, Piece, Product
from tpugen.kernels.lang.refs import Ref, Sums
from tpugen.kernels.lang.tensors import Tensor
from tpugen.kernels.lang.transfers import Part, move
from tpugen.kernels.lang.vector_pass import transfer

CURRENT: ContextVar[Lowering] = ContextVar("the kernel that is being built")


def current() -> Lowering:
    if (lowering := CURRENT.get(None)) is None:
        raise KernelError("this works only in the body of a kernel")
    return lowering


def program_id(axis: int) -> Value:
    """The current step along an axis of the grid."""
    ids = current().program_ids
    if not 0 <= axis < len(ids):
        raise KernelError(f"the grid has {len(ids)} axes, and no axis {axis}")
    return ids[axis]


@contextmanager
def when(condition: Comparison | bool) -> Iterator[None]:
    """Runs the block only in the steps in which a comparison of scalars holds."""
    if not isinstance(condition, Comparison | bool):
        raise KernelError("when() takes a comparison of program ids; for elements, use where()")
    with current().emitter.when(condition):
        yield


@contextmanager
def loop(start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
    """Runs the block for each value of ``range(start, stop, step)``. Scalars may be its bounds."""
    if not all(isinstance(x, Expression | int) for x in (start, stop)) or not isinstance(step, int):
        raise KernelError("loop() takes integers or scalars as its bounds, and a constant step")
    with current().loop(start, stop, step) as index:
        yield index


def scratch(dtype: str, rows: Extent | int | tuple[int, ...], columns: Extent | int) -> Ref:
    """A block that keeps its contents from step to step. An extent may be another block's.

    Several axes may make its ``rows``, for ``ref.at``.
    """
    if not isinstance(rows, tuple):
        return current().block(dtype, Extent.of(rows), Extent.of(columns))
    axes = tuple(Extent.of(extent).most for extent in rows)
    return replace(scratch(dtype, prod(axes), columns), _axes=axes)


def resident_weights(x: Tensor) -> Ref:
    """A matrix with dense rows, for ``dot``'s right. It is loaded here, in the first step alone.

    An input of the kernel would be loaded before the first step, and hold all of it up.
    """
    lowering, ref = current(), scratch(x.dtype, *x.shape)
    with lowering.emitter.when(lowering.steps_taken == 0):
        move(lowering.emitter, Part(x, x.address, x.shape, x.shape, 1), ref, inward=True)
    return ref


def alternating(dtype: str, rows: Extent, columns: Extent | int) -> Ref:
    """Scratch that does not keep its contents, and so need not wait for the last step's readers."""
    return current().alternating(dtype, rows, Extent.of(columns))


def write_each(refs: Sequence[Ref], x: Array) -> None:
    """Writes ``x`` to several blocks, in one pass if it can. Each has a type of its own."""
    first, *others = refs
    current().write(first, x, others)


def keep(x: Array) -> Array:
    """Computes ``x`` now, into a block of its own."""
    lowering, x = current(), lift(x)
    if x.dtype == "bool":
        lowering.keep(x)
        return x
    return lowering.read(lowering.copy(x))


def iota(extent: Extent | int, axis: int) -> Array:
    """0, 1, 2 and so on: down one column for axis 0, or along one row for axis 1."""
    if checked_axis(axis):
        return Array(Source.COLUMN, "int32", ONE, Extent.of(extent))
    return Array(Source.ROW, "int32", Extent.of(extent), ONE)


def rotated(x: Array, lanes: int) -> Array:
    """A :class:`Rotate` of a block that is read. Lanes past its last column hold zero."""
    return Array(Rotate(lanes), x.dtype, x.rows, x.columns, (x,)) if lanes else x


def dot(a: Array, b: Array | PackedLines, *, transpose_b: bool = False) -> Array:
    """``a @ b`` on the MXUs, as int32 or float32."""
    lowering = current()
    if lowering.accumulating:
        raise KernelError("a kernel with an Accumulator has no bank left for dot()")
    lowering.multiplying = True
    product = Product(lowering, a, b, transposed=transpose_b)
    return Array(Sums(product.into), product.dtype, product.rows, product.columns)


class Accumulator:
    """A sum of products that stays in the MXUs' accumulators, across steps of the grid too."""

    def __init__(self) -> None:
        self._lowering = lowering = current()
        if lowering.accumulating or lowering.multiplying:
            raise KernelError("a kernel has either one Accumulator, or dot()")
        lowering.accumulating = True
        self._last: tuple[Product, Piece] | None = None
        self._batch = 1

    def add(
        self, a: Array, b: Array | PackedLines, *, accumulate: Value = 1, transpose_b: bool = False
    ) -> None:
        """Adds ``a @ b``, or starts afresh with it if ``accumulate`` is zero."""
        emitter, chip = self._lowering.emitter, self._lowering.chip
        product = Product(self._lowering, a, b, transposed=transpose_b, batch=self._batch)
        rows, columns = product.rows, product.columns
        rows = Extent.of(rows.most // self._batch) if self._batch > 1 else rows
        if not isinstance(accumulate, Expression | int):
            raise KernelError(
                "accumulate takes an integer, such as a program id, and tests it for 0"
            )
        if self._last and (isinstance(accumulate, Expression) or accumulate):
            have, new = (
                f"{x.dtype}{x.rows.most, x.columns.most}" for x in (self._last[0], product)
            )
            if have != new:
                raise KernelError(f"cannot add a product of {new} to a sum of {have}")
        if (needed := rows.most * ceil_div(columns.most, chip.columns)) > chip.bank_rows:
            raise VmemError(
                f"the sum needs {needed} accumulator rows, and a bank has {chip.bank_rows}"
            )
        piece = Piece(emitter, (rows.most, columns.most), 0, rows.now, 0, columns.now, self._batch)
        emitter.order(product.uses)
        product.multiply(piece, accumulate)
        self._last = product, piece

    def take(self, out: Ref | None = None) -> Array:
        """Moves the sum to ``out``, or to a block of its own, and returns it."""
        if self._last is None:
            raise KernelError("nothing has been added to this Accumulator since it was last taken")
        (product, piece), lowering = self._last, self._lowering
        out = out or lowering.block(product.dtype, product.rows, product.columns)
        if (out.dtype, out.shape) != (
            product.dtype,
            shape := (product.rows.most, product.columns.most),
        ):
            raise KernelError(f"the sum is {product.dtype}{shape}, not {out.dtype}{out.shape}")
        lowering.emitter.order([Use(Queue.DRAIN, out.storage, writes=True)])
        piece.drain(out)
        self._last = None
        return lowering.read(out)


class BatchAccumulator(Accumulator):
    """For so many products side by side. Their matrices are whole, and lie one below the other."""

    def __init__(self, batch: int) -> None:
        super().__init__()
        self._batch = batch


def _through_cross_lane(
    mode: Cross, source: Ref | None, out: Ref | None, *, at: Value | None = None, **extents: Value
) -> None:
    """One bundle, from a block or to one, or both. ``at`` is a place in the only one."""
    emitter, size = current().emitter, current().chip.size
    slots = {
        n: transfer(ref, size, base)
        for base, (n, ref) in enumerate((("load0", source), ("store", out)))
        if ref
    }
    alu = Alu(Op.OR, b=Source.LOAD0)
    bundle = Bundle(1, 1, 1, cross=mode, alu0=alu, **slots)  # pyright: ignore[reportArgumentType]
    addresses = {
        f"address{base}": ref.address if at is None else at
        for base, ref in enumerate((source, out))
        if ref
    }
    routine = emitter.routine([bundle])
    emitter.command(
        "vector", _uses(source, out), ordered=True, routine=routine, **addresses, **extents
    )


def _uses(source: Ref | None, out: Ref | None) -> list[Use]:
    return [Use(Queue.VECTOR, ref.storage, ref is out) for ref in (source, out) if ref]


def transpose(x: Array) -> Array:
    """Goes through the cross-lane unit, a tile at a time, and keeps every bit."""
    lowering, x = current(), lift(x)
    source = lowering.keep(x)
    transpose_block(source, out := lowering.temporary(source.dtype, source.columns, source.rows))
    return replace(lowering.read(out), dtype=x.dtype)


def transpose_block(source: Ref, out: Ref) -> None:
    """The tiles are small, so the scalar unit must be quick to keep up."""
    emitter, size = current().emitter, current().chip.size
    emitter.order(_uses(source, out))
    with emitter.spans(source.rows.most, source.rows.now, size) as (row, rows), emitter.scope():
        read = emitter.variable(source.address + row * source.pitch)
        written = emitter.variable(out.address + row * out.itemsize)
        with emitter.spans(source.columns.most, source.columns.now, size) as (_, columns):
            _through_cross_lane(Cross.PUSH, source, None, at=read, m=rows, n=columns)
            _through_cross_lane(Cross.POP, None, out, at=written, m=columns, n=rows)
            emitter.assign(read, read + size * source.itemsize)
            emitter.assign(written, written + size * out.pitch)


def lookup(table: Array, x: Array) -> Array:
    """For each integer of ``x``, the entry for its low byte. ``table`` is 256 rows by 1."""
    table, x = lift(table), lift(x)
    if table.shape != (TABLE_ENTRIES, 1) or x.dtype not in INTEGERS:
        raise KernelError(
            f"lookup() takes a table of (256, 1) and integers, not {table.shape} and {x.dtype}"
        )
    lowering = current()
    entries, indices = lowering.keep(table), lowering.keep(x)
    out = lowering.block(entries.dtype, indices.rows, indices.columns)
    lowering.emitter.order(_uses(entries, None) + _uses(indices, out))
    _through_cross_lane(Cross.FILL, entries, None, m=TABLE_ENTRIES, n=1)
    _through_cross_lane(Cross.LOOKUP, indices, out, m=out.rows.now, n=out.columns.now)
    return replace(lowering.read(out), dtype=table.dtype)
