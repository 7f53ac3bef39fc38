"""Rules that add views and copies to a random graph."""

from collections.abc import Sequence
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from onnx import TensorProto

from tpugen.testbench.graphs.bounds import Function, monotone
from tpugen.testbench.graphs.builder import ALL, FLOAT, INT, NUMBERS, Builder, need
from tpugen.testbench.graphs.graph import Tensor

_RANKS = range(1, 6)


def _move(
    b: Builder, op: str, operands: Sequence[Tensor], how: Function, *more: Any, **settings: Any
) -> Tensor:
    """``how`` takes ``np`` or ``jnp``, and then the operands."""
    bounds = monotone(lambda *x: how(np, *x), *(x.bounds for x in operands))
    return b.add(op, operands, bounds, lambda *x: how(jnp, *x), *more, **settings)


def _but(shape: Sequence[int], axis: int, *extents: int) -> tuple[int, ...]:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _with_axis(b: Builder) -> tuple[Tensor, int]:
    x = b.pick(ALL, _RANKS)
    return x, b.randrange(x.rank)


def transposed(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    return _move(b, "Transpose", [x], lambda xp, y: xp.transpose(y, order), perm=order)


def transpose(b: Builder) -> None:
    x = b.pick(ranks=range(2, 6))
    transposed(b, x, b.sample(range(x.rank), x.rank))


def reshape(b: Builder) -> None:
    """Splits an axis, merges two, or does both at once."""
    x, axis = _with_axis(b)
    shape = x.shape
    if merges := b.chance(0.6):
        shape = (*shape[:axis], prod(shape[axis : axis + 2]), *shape[axis + 2 :])
    if not merges or b.chance(0.4):
        part = b.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
        shape = _but(shape, axis, part, shape[axis] // part)
    _move(b, "Reshape", [x], lambda _, y: y.reshape(shape), shape)


def cut(b: Builder) -> None:
    x, axis = _with_axis(b)
    step, n = b.choice([1, 1, 1, 2, 3, -1, -2]), x.shape[axis]
    start = b.choice([b.randrange(n), n // 2, 0 if step > 0 else n - 1])
    end = b.choice([9999 * step, b.randrange(n + 1)])
    index = (*[slice(None)] * axis, slice(start, end, step))
    _move(b, "Slice", [x], lambda _, y: y[index], [start], [end], [axis], [step])


def join(b: Builder) -> None:
    x, axis = _with_axis(b)
    extents = [b.choice([x.shape[axis], b.extent()]) for _ in range(b.randint(1, 2))]
    pieces = [x, *(b.operand(_but(x.shape, axis, n), x.dtype) for n in extents)]
    b.shuffle(pieces)
    _move(b, "Concat", pieces, lambda xp, *y: xp.concatenate(y, axis), axis=axis)


def repeat(b: Builder) -> None:
    x = b.pick(ranks=range(5))
    if x.rank and b.chance(0.4):
        times = [b.choice([1, 1, 2, 3]) for _ in x.shape]
        _move(b, "Tile", [x], lambda xp, y: xp.tile(y, times), times)
    else:
        shape = [b.extent() if n == 1 else n for n in (1,) * (1 not in x.shape) + x.shape]
        _move(b, "Expand", [x], lambda xp, y: xp.broadcast_to(y, shape), shape)


def pad(b: Builder) -> None:
    x, mode = b.pick(NUMBERS, _RANKS), b.choice(["constant", "constant", "edge", "reflect", "wrap"])
    need(x.dtype.itemsize != 2)  # which ONNX Runtime lacks
    most = [4 if mode in ("constant", "edge") else min(n, 4) for n in x.shape]
    sides = [[b.choice([0, b.randrange(n)]) for _ in range(2)] for n in most]
    fill = {"constant_values": x.dtype.type(b.choice([0, 2]))} if mode == "constant" else {}
    more = (np.transpose(sides).ravel(), *fill.values())
    _move(b, "Pad", [x], lambda xp, y: xp.pad(y, sides, mode, **fill), *more, mode=mode)


def triangle(b: Builder) -> None:
    x, upper, k = b.pick([FLOAT], range(2, 6)), b.randrange(2), b.randint(-2, 2)
    _move(b, "Trilu", [x], lambda xp, y: (xp.triu if upper else xp.tril)(y, k), k, upper=upper)


def _ids(b: Builder, extent: int, shape: Sequence[int]) -> Tensor:
    """New ones, or some that the graph has computed."""
    ids = [x for x in b.tensors if x.dtype == INT and x.rank == len(shape)]
    fitting = [x for x in ids if x.operands and (x.bounds.magnitude < extent).all()]
    if fitting and b.chance(0.7):
        return b.choice(fitting)
    return b.given(b.numpy.integers(-extent, extent, shape).astype(INT))


def gather(b: Builder) -> None:
    x, axis = _with_axis(b)
    if whole := b.chance(0.6):
        ids = _ids(b, x.shape[axis], b.choice([(), (b.extent(),), (b.extent(),), (2, 3)]))
    else:
        ids = _ids(b, x.shape[axis], _but(x.shape, axis, b.extent()))
        need(_but(ids.shape, axis) == _but(x.shape, axis))
    op, name = ("Gather", "take") if whole else ("GatherElements", "take_along_axis")
    _move(b, op, [x, ids], lambda xp, y, at: getattr(xp, name)(y, at.astype(INT), axis), axis=axis)


def scatter(b: Builder) -> None:
    """Of rows. Only those that are combined may repeat, as JAX gives the others no order."""
    x, how = b.pick([FLOAT, INT], _RANKS), b.choice(["none", "none", "max", "min"])
    count = b.randint(1, min(x.shape[0], 9))
    rows = b.numpy.choice(x.shape[0], count, replace=how != "none").astype(INT)
    ids, updates = b.given(rows), b.operand((count, *x.shape[1:]), x.dtype)

    def exact(y: np.ndarray, new: np.ndarray) -> np.ndarray:
        y = y.copy()
        for row, values in zip(rows, new, strict=True):
            y[row] = values if how == "none" else getattr(np, how)([y[row], values], axis=0)
        return y

    def in_onnx(net: Any, y: str, at: str, new: str) -> str:
        return net.ScatterND(
            y, net.Unsqueeze(net.Cast(at, to=TensorProto.INT64), [1]), new, reduction=how
        )

    def in_jax(y: Any, at: Any, new: Any) -> Any:
        return getattr(y.at[at], "set" if how == "none" else how)(new)

    bounds = monotone(exact, x.bounds, updates.bounds)
    b.add("ScatterND", [x, ids, updates], bounds, in_jax, in_onnx=in_onnx, reduction=how)


RULES = {transpose: 4, reshape: 4, cut: 4, join: 3, repeat: 2, pad: 2, triangle: 1, gather: 2}
RULES |= {scatter: 1}
