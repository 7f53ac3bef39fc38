"""Kernels that treat each element on its own."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from math import gcd, prod
from typing import Any

import numpy as np

from tpugen.arch.units import ceil_div, round_up
from tpugen.arch.widths import register_rows
from tpugen.kernels import lang as tl
from tpugen.kernels.ir.expressions import Value
from tpugen.kernels.lang import Block, KernelError, ProgramBuilder, Ref, Tensor
from tpugen.kernels.lang.body import rotated, transpose_block
from tpugen.kernels.ops.tiling import (
    as_matrix,
    cut,
    first_that_fits,
    following,
    halving,
    result,
    share,
    steps,
    streamed_vectors,
)

# Short blocks start and finish soon, and four of them cover the latency of HBM.
_VECTORS, _BUFFERS = 128, 4
# The vectors in a wide row, and those of a tensor that is long enough to be cut in such.
_PASSES, _LONG = 16, 256


def elementwise(
    p: ProgramBuilder,
    formula: Callable[..., Any],
    *inputs: Tensor,
    out: Tensor | None = None,
    dtype: str | None = None,
) -> Tensor:
    """``formula`` of the inputs, which broadcast as in NumPy. ``dtype`` defaults to the first's."""
    if not (inputs or out):
        raise KernelError("a formula without inputs needs out, for its shape")
    try:
        shape = np.broadcast_shapes(*(x.shape for x in (*inputs, *filter(None, [out]))))
    except ValueError:
        raise KernelError(f"the shapes {[x.shape for x in inputs]} do not broadcast") from None
    out = result(p, out, dtype or (out or inputs[0]).dtype, shape)

    def body(*refs: Ref) -> None:
        refs[-1][...] = formula(*(ref[...] for ref in refs[:-1]))

    sources = [unaliased(p, x.broadcast_to(shape), out, in_step=True) for x in inputs]
    _over_blocks(p, body, [*sources, out])
    return out


def copy_tensor(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    return elementwise(p, lambda x: x, x, out=out)


def unaliased(p: ProgramBuilder, x: Tensor, out: Tensor, *, in_step: bool = False) -> Tensor:
    """``x``, or a copy if a kernel that writes ``out`` could spoil what it has yet to read.

    A kernel that reads and writes the same positions ``in_step`` can work in place.
    """
    if not x.overlaps(out):
        return x
    same = (x.shape, x.strides) == (out.shape, out.strides) and (
        x.address is out.address or (x.address == out.address) is True
    )
    if in_step and same:
        return x
    return copy_tensor(p, x)


def _repeats_outermost(tensors: list[Tensor], row_bytes: int) -> list[Tensor]:
    """Moves out the axes along which a table repeats, so that DMA need not repeat it in a block."""
    *outer, last = range(len(tensors[0].shape))
    tables = [x for x in tensors if x.strides[-1] and any(x.strides[:-1])]
    if not tables or 2 * tensors[0].shape[-1] * tables[0].itemsize < row_bytes:
        return tensors
    outer.sort(key=lambda axis: all(x.strides[axis] for x in tables))
    return [x.permute(*outer, last) for x in tensors]


def _in_rows(x: Tensor, start: int, stop: int, width: int) -> Tensor:
    """A stretch of a tensor that is dense, or one number throughout."""
    if x.is_dense:
        return x.reshape(-1)[start:stop].reshape(-1, width)
    return replace(x, shape=((stop - start) // width, width), strides=(0, 0))


def _over_blocks(
    p: ProgramBuilder,
    body: Callable[..., None],
    tensors: list[Tensor],
    whole: tuple[Tensor, ...] = (),
) -> None:
    """Calls a body on matching blocks of ``tensors``, the last of which is the output."""
    size = p.chip.size
    if all(x.is_dense or not any(x.strides) for x in tensors) and tensors[-1].is_dense:
        # Full vectors, in long bursts. Work on a number is done once for a row, so those are wide.
        count, numbers = tensors[-1].size, not all(x.is_dense for x in tensors)
        width = gcd(count, size * (_PASSES if numbers and count >= _LONG * size else 1))
        if width >= size:
            tensors = [_in_rows(x, 0, count, width) for x in tensors]
        elif count >= _LONG * size and count == tensors[-1].shape[-1]:
            even = count - count % (width := _PASSES * size)
            for span in ((0, even, width), (even, count, count - even)):
                _over_blocks(p, body, [_in_rows(x, *span) for x in tensors], whole)
            return
    tensors = _repeats_outermost([as_matrix(x) for x in tensors], p.chip.row_bytes)
    shape = tensors[0].shape

    def build(vectors: int) -> None:
        columns = min(shape[-1], max(vectors // min(shape[-2], register_rows(p.chip)), 1) * size)
        if prod(shape[:-1]) < p.cores:
            columns = min(columns, round_up(share(p, shape[-1:]), size))
        rows = min(vectors // ceil_div(columns, size), share(p, shape[:-1]))
        if rows < 4 * shape[-2]:  # a block that spans two axes seldom lies as VMEM needs it
            rows = min(rows, shape[-2])
        block = (*cut(shape[:-1], rows), columns)
        counts = steps(shape, block)

        def spared(axis: int) -> int:
            """The bytes of the blocks that stay in VMEM while this axis moves."""
            fixed = (x for x in tensors if counts[axis] > 1 and not x.strides[axis])
            return sum(x.itemsize * prod(compress(block, x.strides)) for x in fixed)

        # The grid keeps the tensors' order, unless that would load many bytes again and again.
        order = sorted(range(len(shape)), key=lambda axis: spared(axis) // prod(block))
        places = [order.index(axis) for axis in range(len(shape))]
        *inputs, out = (following(x, block, places) for x in tensors)
        p.call(
            body,
            name="elementwise",
            grid=[counts[axis] for axis in order],
            inputs=[*whole, *inputs],
            outputs=[out],
            parallel=range(len(shape)),
            buffers=_BUFFERS if vectors > 8 else 2,
        )

    first_that_fits(halving(streamed_vectors(p, tensors[0], _VECTORS)), build)


def swap_halves(p: ProgramBuilder, x: Tensor, half: int, out: Tensor) -> None:
    """Column *c* gets column *c* ^ ``half``. That is a power of two, and less than the size."""

    def formula(x: tl.Array) -> tl.Array:
        above, below = rotated(x, half), rotated(x, p.chip.size - half)
        in_upper = tl.iota(x.columns, 1) & half != 0
        return above if 2 * half == p.chip.size else tl.where(in_upper, below, above)

    elementwise(p, formula, x, out=out)


def relu(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    return elementwise(p, tl.relu, x, out=out)


def gelu(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    return elementwise(p, tl.gelu, x, out=out)


def silu(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    return elementwise(p, tl.silu, x, out=out)


def tabulated(
    p: ProgramBuilder,
    function: Callable[[np.ndarray], np.ndarray],
    x: Tensor,
    *,
    scale: float,
    out_scale: float,
    out: Tensor | None = None,
) -> Tensor:
    """``function(x * scale) / out_scale`` for 8-bit ``x``, as int8, from a table.

    This is how an integer chip computes sigmoid or tanh.
    """
    if x.dtype not in ("int8", "uint8"):
        raise KernelError(f"a table takes int8 or uint8, not {x.dtype}")
    arguments = np.arange(256, dtype=np.uint8).view(x.dtype) * scale
    entries = np.rint(function(arguments) / out_scale).clip(-128, 127).astype(np.int8)
    out = result(p, out, "int8", x.shape)

    def body(table: Ref, source: Ref, target: Ref) -> None:
        target[...] = tl.lookup(table[...], source[...])

    _over_blocks(
        p, body, [unaliased(p, x, out, in_step=True), out], whole=(p.constant(entries[:, None]),)
    )
    return out


def dropout(
    p: ProgramBuilder, x: Tensor, rate: float, seed: Value, out: Tensor | None = None
) -> Tensor:
    """Zeroes a share ``rate`` of the elements, and scales up the rest.

    Which ones depends only on ``seed`` and each element's position, so not on the chip.
    """
    if not 0 <= rate < 1:
        raise KernelError(f"a dropout rate is from 0 to below 1, not {rate}")
    out = result(p, out, x.dtype, x.shape)
    x = unaliased(p, x, out, in_step=True)
    source, target = (t.reshape(-1, x.shape[-1]) for t in (x, out))
    width = source.shape[1]

    def build(vectors: int) -> None:
        height = register_rows(p.chip)
        rows = min(share(p, source.shape[:1]), height, vectors)
        block = (rows, min(width, max(vectors // height, 1) * p.chip.size))

        def body(values: Ref, kept: Ref) -> None:
            corner = tl.program_id(0) * (block[0] * width) + tl.program_id(1) * block[1]
            position = tl.iota(values.rows, 0) * width + corner + tl.iota(values.columns, 1)
            draw = tl.random_bits(position, seed) & 0xFF_FFFF
            kept[...] = tl.where(draw < round(rate * 2**24), 0.0, values[...] / (1 - rate))

        grid = steps(source.shape, block)
        p.call(
            body,
            name="dropout",
            grid=grid,
            inputs=[Block(source, block)],
            outputs=[Block(target, block)],
            parallel=(0, 1),
        )

    first_that_fits(halving(streamed_vectors(p, x, _VECTORS)), build)
    return out


def transpose(p: ProgramBuilder, x: Tensor, out: Tensor | None = None) -> Tensor:
    """Swaps the last two axes."""
    if len(x.shape) < 2:
        raise KernelError(f"cannot transpose the shape {x.shape}")
    *batch, m, n = x.shape
    out = result(p, out, x.dtype, (*batch, n, m))
    x = unaliased(p, x, out)
    axes, ones = range(len(x.shape)), (1,) * len(batch)

    def body(source: Ref, target: Ref) -> None:
        if source.dtype == target.dtype:
            transpose_block(source, target)
        else:
            target[...] = tl.transpose(source[...])

    def build(side: int) -> None:
        rows, columns = min(m, side, share(p, (*batch, m))), min(n, side)
        swapped = Block(out, (*ones, columns, rows), lambda *ids: (*ids[:-2], ids[-1], ids[-2]))
        block = (*ones, rows, columns)
        p.call(
            body,
            name="transpose",
            grid=steps(x.shape, block),
            inputs=[Block(x, block)],
            outputs=[swapped],
            parallel=axes,
        )

    first_that_fits(halving(4 * p.chip.size), build)
    return out
