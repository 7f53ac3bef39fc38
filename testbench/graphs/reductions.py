"""Rules that add reductions, norms, sorts and control flow to a random graph."""

from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import lax
from onnx.helper import np_dtype_to_tensor_dtype as onnx_type

from tpugen.testbench.graphs.bounds import (
    FUNCTION,
    STEP,
    Bounds,
    absolute,
    corners,
    monotone,
    summed,
)
from tpugen.testbench.graphs.builder import BOOL, FLOAT, INT, Builder, need
from tpugen.testbench.graphs.graph import Tensor

_RANKS = range(1, 6)
_EPSILON = 2.0**-10


def _sum(x: Tensor, add_up: Any, terms: int) -> Bounds:
    if x.dtype == FLOAT:
        return summed(add_up, x.bounds, terms)
    need(add_up(x.bounds.magnitude) < 2**31)  # past which ONNX Runtime saturates
    return monotone(add_up, x.bounds)


def _mean(x: Bounds, axes: tuple[int, ...], *, keep: bool = True) -> Bounds:
    terms = prod(x.low.shape[axis] for axis in axes)
    total = summed(partial(np.sum, axis=axes, keepdims=keep), x, terms)
    return monotone(lambda y: y / terms, total).widened(FUNCTION)


def reduce(b: Builder) -> None:
    how = b.choice(["sum", "sum", "max", "min", "mean"])
    x, keep = b.pick([FLOAT] if how == "mean" else [FLOAT, INT], _RANKS), b.chance(0.6)
    axes = tuple(b.sample(range(x.rank), b.choice([1, 1, b.randint(1, x.rank)])))
    exact, in_jax = (partial(getattr(xp, how), axis=axes, keepdims=keep) for xp in (np, jnp))
    if how == "mean":
        bounds = _mean(x.bounds, axes, keep=keep)
    elif how == "sum":
        bounds = _sum(x, exact, prod(x.shape[axis] for axis in axes))
    else:
        bounds = monotone(exact, x.bounds)
    b.add(f"Reduce{how.title()}", [x], bounds, in_jax, axes, keepdims=int(keep))


def running_sum(b: Builder) -> None:
    x = b.pick([FLOAT, INT], _RANKS)
    axis = b.randrange(x.rank)
    bounds = _sum(x, partial(np.cumsum, axis=axis), x.shape[axis])
    b.add("CumSum", [x], bounds, partial(jnp.cumsum, axis=axis), axis)


def position(b: Builder) -> None:
    """Of equal values, the first counts."""
    x, how = b.pick([FLOAT, INT], _RANKS), b.choice(["max", "min"])
    axis = b.randrange(x.rank)
    need(x.bounds.is_exact)

    def in_onnx(net: Any, name: str) -> str:
        found = getattr(net, f"Arg{how.title()}")(name, axis=axis, keepdims=0)
        return net.Cast(found, to=onnx_type(INT))

    exact, in_jax = (partial(getattr(xp, f"arg{how}"), axis=axis) for xp in (np, jnp))
    bounds = monotone(exact, x.bounds)
    b.add(f"Arg{how.title()}", [x], bounds, in_jax, dtype=INT, in_onnx=in_onnx, axis=axis)


def largest(b: Builder) -> None:
    x = b.pick([FLOAT, INT], _RANKS)
    k, tag = b.randint(1, min(x.shape[-1], 12)), len(b.tensors)
    bounds = monotone(lambda y: np.sort(y)[..., ::-1][..., :k], x.bounds)

    def in_onnx(net: Any, name: str) -> str:
        return net.TopK(name, [k], also=[f"places{tag}"])

    b.add("TopK", [x], bounds, lambda y: lax.top_k(y, k)[0], in_onnx=in_onnx)


def softmax_of(b: Builder, x: Tensor, axis: int) -> Tensor:
    """The error is that of two powers and a quotient, of the sum, and of taking off the peak."""
    peak = x.bounds.high.max(axis, keepdims=True)
    powers = monotone(lambda y: np.exp(y - peak), x.bounds)
    totals = monotone(partial(np.sum, axis=axis, keepdims=True), powers)
    steps = x.shape[axis] + 4 * x.bounds.magnitude.max(axis, keepdims=True)
    bounds = corners(np.divide, powers, totals).widened(3 * FUNCTION + steps * STEP, 1e-37)
    return b.add("Softmax", [x], bounds, partial(jax.nn.softmax, axis=axis), axis=axis)


def softmax(b: Builder) -> None:
    x = b.pick([FLOAT], _RANKS)
    softmax_of(b, x, b.choice([x.rank - 1, b.randrange(x.rank)]))


def layer_norm(b: Builder) -> None:
    x = b.pick([FLOAT], _RANKS)
    gain, last = b.operand(x.shape[-1:], FLOAT), (x.rank - 1,)
    # ONNX Runtime keeps a running mean, which rounds at each term even where their sum is exact.
    drift = STEP * x.bounds.magnitude.sum(-1, keepdims=True)
    centred = corners(np.subtract, x.bounds, _mean(x.bounds, last).widened(0, drift)).rounded()
    variance = _mean(monotone(np.square, absolute(centred)).rounded(), last)
    # It may also be found as the mean square less the squared mean, which cancel.
    cancelled = 2 * x.shape[-1] * STEP * np.square(x.bounds.magnitude).mean(-1, keepdims=True)
    scale = monotone(lambda y: (y + _EPSILON) ** -0.5, variance.widened(absolute=cancelled))
    normal = corners(np.multiply, centred, scale.widened(2 * FUNCTION)).rounded()

    def in_jax(y: Any, by: Any) -> Any:
        return (y - y.mean(-1, keepdims=True)) * lax.rsqrt(y.var(-1, keepdims=True) + _EPSILON) * by

    bounds = corners(np.multiply, normal, gain.bounds).rounded()
    b.add("LayerNormalization", [x, gain], bounds, in_jax, epsilon=_EPSILON)


def _body(text: str, x: Tensor, shape: tuple[int, ...]) -> onnx.GraphProto:
    """``T`` in the text is the type of ``x`` with ``shape``."""
    kind = "float" if x.dtype == FLOAT else "int32"
    return onnx.parser.parse_graph(text.replace("T ", f"{kind}{list(shape) or ''} "))


def scan(b: Builder) -> None:
    """Over the rows. Each gives ``max(carried, row) - row``, and its negative is carried on."""
    x, stacks = b.pick([FLOAT, INT], range(2, 5)), b.chance(0.6)
    first, given = b.operand(x.shape[1:], x.dtype), list[Bounds]()
    need(all((y.bounds.magnitude < 2**22).all() for y in (x, first)))
    carried, tag = first.bounds, len(b.tensors)
    for row in map(Bounds, x.bounds.low, x.bounds.high):
        given.append(corners(np.subtract, corners(np.maximum, carried, row), row).rounded())
        carried = monotone(np.negative, given[-1])

    def in_onnx(net: Any, start: str, rows: str) -> str:
        text = "g (T c, T r) => (T n, T y) { m = Max(c, r) y = Sub(m, r) n = Neg(y) }"
        body, stack = _body(text, x, first.shape), f"stack{tag}"
        last = net.Scan(start, rows, also=[stack], body=body, num_scan_inputs=1)
        return stack if stacks else last

    def each(value: Any, row: Any) -> tuple[Any, Any]:
        return -(y := jnp.maximum(value, row) - row), y

    bounds = monotone(lambda *rows: np.stack(rows), *given) if stacks else carried
    b.add("Scan", [first, x], bounds, lambda *y: lax.scan(each, *y)[stacks], in_onnx=in_onnx)


def branch(b: Builder) -> None:
    x = b.pick([FLOAT, INT], _RANKS)
    test, other = b.operand((), BOOL), b.operand(x.shape, x.dtype)
    need(x.bounds.low > -(2**31))

    def in_onnx(net: Any, condition: str, y: str, z: str) -> str:
        sides = (f"g () => (T r) {{ r = {node} }}" for node in (f"Neg({y})", f"Max({y}, {z})"))
        then, otherwise = (_body(text, x, x.shape) for text in sides)
        return net.If(condition, then_branch=then, else_branch=otherwise)

    def in_jax(condition: Any, y: Any, z: Any) -> Any:
        return lax.cond(condition, lambda: -y, lambda: jnp.maximum(y, z))

    sides = monotone(np.negative, x.bounds), monotone(np.maximum, x.bounds, other.bounds)
    b.add("If", [test, x, other], sides[not test.array], in_jax, dtype=x.dtype, in_onnx=in_onnx)


RULES = {reduce: 5, running_sum: 1, position: 1, largest: 0.5, softmax: 1, layer_norm: 1}
RULES |= {scan: 0.7, branch: 0.7}
