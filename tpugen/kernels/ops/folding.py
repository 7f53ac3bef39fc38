"""Reduces over axes that are not the last, a slice at a time, as pooling does."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from math import inf
from operator import or_

from tpugen.arch.units import ceil_div
from tpugen.arch.widths import register_rows, vector_pipes
from tpugen.kernels import lang as tl
from tpugen.kernels.lang import Array, ProgramBuilder, Ref, Tensor
from tpugen.kernels.lang.arrays import word_type
from tpugen.kernels.ops.tiling import cut, first_that_fits, following, halving, share, steps

COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "sum": Array.__add__,
    "product": Array.__mul__,
    "max": tl.maximum,
    "min": tl.minimum,
}
_IDENTITIES = {  # of integers, and of floats
    "sum": (0, -0.0),
    "product": (1, 1.0),
    "max": (-(1 << 31), -inf),
    "min": ((1 << 31) - 1, inf),
}


def _in_rows(x: Tensor, axis: int, size: int) -> Tensor:
    """With each vector of its last axis as a row, along a new ``axis``."""
    (*shape, width), (*strides, step) = x.shape, x.strides
    shape.insert(axis, width // size)
    strides.insert(axis, step * size)
    return replace(x, shape=(*shape, size), strides=(*strides, step))


def fold(
    p: ProgramBuilder,
    how: str,
    formula: Callable[..., Array],
    inputs: Sequence[Tensor],
    out: Tensor,
    finish: Callable[[Array], Array] = lambda total: total,
) -> None:
    """Combines ``formula`` of the inputs over their taps, in order, and stores ``finish`` of that.

    The inputs have the shape (rows, taps, columns), and ``out`` (rows, columns). Rows and taps may
    be several axes each.
    """
    if out.size == out.shape[-1] and out.size % p.chip.size == 0:  # one row fills no register
        *inputs, out = (_in_rows(x, len(out.shape) - 1, p.chip.size) for x in (*inputs, out))
    *rows, width = out.shape
    taps, outer = inputs[0].shape[len(rows) : -1], len(out.shape)
    axes = [*range(len(rows)), *range(outer, outer + len(taps)), len(rows)]

    def body(*refs: Ref) -> None:
        term, folded = formula(*(ref[...] for ref in refs[:-1])), refs[-1]
        wide = word_type(term.dtype)
        total = tl.scratch(wide, folded.rows, folded.columns)
        ids = [tl.program_id(outer + axis) for axis in range(len(taps))]
        with tl.when(reduce(or_, ids) == 0):
            total[...] = _IDENTITIES[how][wide == "float32"]
        # Were every read of the inputs conditional, their loads could not run ahead.
        total[...] = COMBINE[how](total[...], term)
        with tl.when(reduce(or_, [i ^ n - 1 for i, n in zip(ids, taps, strict=True)]) == 0):
            folded[...] = finish(total[...])

    def build(vectors: int) -> None:
        columns = min(width, max(vectors // register_rows(p.chip), 1) * p.chip.size)
        height = cut(rows, min(vectors // ceil_div(columns, p.chip.size), share(p, rows)))
        tap = (*height, *[1] * len(taps), columns)
        p.call(
            body,
            name="pooling",
            grid=(*steps(out.shape, (*height, columns)), *taps),
            inputs=[following(x, tap, axes, len(taps) + 1) for x in inputs],
            outputs=[following(out, (*height, columns), range(outer))],
            parallel=range(outer),
            buffers=3,
        )

    first_that_fits(halving(512 * vector_pipes(p.chip)), build)
