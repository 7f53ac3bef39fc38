"""Rules that add matmuls, attention, convolutions and pools to a random graph."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from tpugen.testbench.graphs.bounds import (
    BF16,
    FUNCTION,
    Bounds,
    exactly,
    monotone,
    multiplied,
    summed,
)
from tpugen.testbench.graphs.builder import BYTE, FLOAT, INT, UBYTE, Builder, need
from tpugen.testbench.graphs.graph import Graph, Tensor
from tpugen.testbench.graphs.movement import transposed
from tpugen.testbench.graphs.pointwise import combine
from tpugen.testbench.graphs.reductions import softmax_of

_PRODUCTS = ("MatMul", "Einsum", "Conv")


def _left(b: Builder, ranks: Sequence[int]) -> Tensor:
    return b.pick([FLOAT, BYTE, UBYTE] if b.multiplies_bytes else [FLOAT], ranks)


def _right(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """Without VNNI, ONNX Runtime saturates a pair of products at 16 bits, unless both are uint8."""
    if x.dtype != BYTE:
        return b.operand(shape, x.dtype)
    return b.given(b.fresh(shape, BYTE).array.clip(-64, 63))


def _may_be_attention(x: Tensor) -> bool:
    """Whether it is a softmax of something that comes from a product, or a view of one."""
    if x.label.startswith("Softmax"):
        return any(y.label.startswith(_PRODUCTS) for y in Graph([x], "").tensors)
    return len(x.operands) == 1 and _may_be_attention(x.operands[0])


def _bounds(
    b: Builder, product: Any, x: Tensor, w: Tensor, terms: int, *, fused: bool = False
) -> Bounds:
    """Attention that is ``fused`` rounds the left operand of each product once more.

    It rounds the queries after their scale, and divides by the sum of the weights as rounded. Only
    its own rule knows in time to allow for that.
    """
    if x.dtype != FLOAT:
        return exactly(product(x.bounds.low, w.bounds.low))
    need(fused or b.highest or not (_may_be_attention(x) or _may_be_attention(w)))
    left = x.bounds.widened(BF16) if fused and not b.highest else x.bounds
    return multiplied(product, left, w.bounds, terms, highest=b.highest)


def _matmul(b: Builder, x: Tensor, w: Tensor, *, fused: bool = False) -> Tensor:
    op, dtype = ("MatMul", FLOAT) if x.dtype == FLOAT else ("MatMulInteger", INT)
    bounds = _bounds(b, np.matmul, x, w, x.shape[-1], fused=fused)
    return b.add(op, [x, w], bounds, partial(jnp.matmul, preferred_element_type=dtype), dtype=dtype)


def _swapped(b: Builder, x: Tensor) -> Tensor:
    return transposed(b, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def matmul(b: Builder) -> None:
    x = _left(b, range(1, 5))
    batch = b.choice([(), (), x.shape[:-2], [b.choice([n, 1]) for n in x.shape[:-2]]])
    k, n = x.shape[-1], b.choice([b.extent(), x.shape[-1]])
    if b.chance(0.3):
        _matmul(b, x, _swapped(b, _right(b, x, (*batch, n, k))))
    elif x.rank > 1 and x.dtype != BYTE and b.chance(0.3):
        _matmul(b, b.operand((*batch, n, x.shape[-2]), x.dtype), x)
    else:
        _matmul(b, x, _right(b, x, (*batch, k, n)))


def einsum(b: Builder) -> None:
    """Each axis is summed over, shared or the left operand's own, and they come in any order."""
    x = b.pick([FLOAT], range(1, 5))
    left, extents = "abcd"[: x.rank], dict(zip("abcd", x.shape, strict=False))
    extents |= {name: b.extent() for name in "ef"}
    shared = b.sample(left, b.randint(1, x.rank))
    inner, own = shared[: b.randint(0, len(shared))], "ef"[: b.choice([0, 1, 1, 2])]
    right, result = [*shared, *own], [name for name in left + own if name not in inner]
    b.shuffle(right)
    b.shuffle(result)
    w = b.operand([extents[name] for name in right], FLOAT)
    equation, terms = f"{left},{''.join(right)}->{''.join(result)}", prod(extents[n] for n in inner)
    need(prod(extents[name] for name in result) < 10_000)
    bounds = _bounds(b, partial(np.einsum, equation), x, w, terms)
    b.add("Einsum", [x, w], bounds, partial(jnp.einsum, equation), equation=equation)


def attention(b: Builder) -> None:
    """In the separate steps that the compiler fuses."""
    q, keys = b.pick([FLOAT], range(2, 5)), b.extent()
    *heads, queries, width = q.shape
    heads = b.choice([heads, heads, [b.choice([n, 1]) for n in heads]])
    k, v = (b.operand((*heads, keys, n), FLOAT) for n in (width, b.choice([width, b.extent()])))
    scale = b.given(np.array(0.5 ** b.randint(4, 7), FLOAT), constant=True)
    scores = combine(b, "Mul", _matmul(b, q, _swapped(b, k), fused=True), scale)
    if b.chance(0.3):
        scores = combine(b, "Add", scores, b.partner(scores))
        need(scores.shape[-2:] == (queries, keys))
    if b.chance(0.4):
        causal = np.triu(np.full((queries, keys), -100, FLOAT), 1 + max(keys - queries, 0))
        scores = combine(b, "Add", scores, b.given(causal))
    _matmul(b, softmax_of(b, scores, scores.rank - 1), v, fused=True)


class _Window:
    """Over all axes of ``x`` but its first two."""

    def __init__(self, b: Builder, x: Tensor, *, dilates: bool) -> None:
        sides = x.shape[2:]
        self.taps = [b.randint(1, 3) for _ in sides]
        self.strides = [b.choice([1, 1, 2, 3]) for _ in sides]
        self.dilations = [b.choice([1, 1, 1 + dilates]) for _ in sides]
        self.pads = [(b.randrange(n), b.randrange(n)) for n in self.taps]
        self._spans = [(n - 1) * d + 1 for n, d in zip(self.taps, self.dilations, strict=True)]
        need(np.add(sides, np.sum(self.pads, 1)) >= self._spans)
        self.attributes: dict[str, Any] = {"kernel_shape": self.taps, "strides": self.strides}
        self.attributes["pads"] = np.transpose(self.pads).ravel().tolist()

    def patches(self, x: np.ndarray, fill: float = 0) -> np.ndarray:
        """With one more axis, for the taps."""
        padded = np.pad(x, [(0, 0), (0, 0), *self.pads], constant_values=fill)
        views = sliding_window_view(padded, tuple(self._spans), tuple(range(2, x.ndim)))
        picked = views[:, :, *(slice(None, None, n) for n in self.strides + self.dilations)]
        return picked.reshape(*picked.shape[: x.ndim], -1)


def convolution(b: Builder) -> None:
    x = _left(b, (3, 4))
    window, channels = _Window(b, x, dilates=True), x.shape[1]
    groups = b.choice([1, 1, channels, b.choice([n for n in (1, 2, 3, 4) if channels % n == 0])])
    each = b.choice([1, 2] if groups > 4 else [1, b.extent()])
    w = _right(b, x, (groups * each, channels // groups, *window.taps))
    op, dtype = ("Conv", FLOAT) if x.dtype == FLOAT else ("ConvInteger", INT)

    def exact(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        patches = window.patches(y)
        grouped = patches.reshape(len(y), groups, -1, *patches.shape[2:])
        filters = weights.reshape(groups, each, channels // groups, -1)
        sums = np.einsum("ngc...t,goct->ngo...", grouped, filters)
        return sums.reshape(len(y), -1, *sums.shape[3:])

    in_jax = partial(
        lax.conv_general_dilated,
        window_strides=window.strides,
        padding=window.pads,
        rhs_dilation=window.dilations,
        feature_group_count=groups,
        preferred_element_type=dtype,
    )
    bounds, settings = _bounds(b, exact, x, w, prod(w.shape[1:])), window.attributes
    b.add(
        op,
        [x, w],
        bounds,
        in_jax,
        dtype=dtype,
        group=groups,
        dilations=window.dilations,
        **settings,
    )


def pool(b: Builder) -> None:
    x = b.pick([FLOAT, BYTE, UBYTE], (3, 4))
    window = _Window(b, x, dilates=False)
    shape = ([1, 1, *window.taps], [1, 1, *window.strides], [(0, 0), (0, 0), *window.pads])
    if x.dtype != FLOAT or b.chance(0.5):
        least = x.dtype.type(-np.inf if x.dtype == FLOAT else np.iinfo(x.dtype).min)
        bounds = monotone(lambda y: window.patches(y, -np.inf).max(-1), x.bounds)
        b.add(
            "MaxPool",
            [x],
            bounds,
            lambda y: lax.reduce_window(y, least, lax.max, *shape),
            **window.attributes,
        )
    else:
        taps = prod(window.taps)
        totals = summed(lambda y: window.patches(y).sum(-1), x.bounds, taps)
        b.add(
            "AveragePool",
            [x],
            monotone(lambda y: y / taps, totals).widened(FUNCTION),
            lambda y: lax.reduce_window(y, 0.0, lax.add, *shape) / taps,
            count_include_pad=1,
            **window.attributes,
        )


RULES = {matmul: 6, einsum: 2, attention: 1.5, convolution: 3, pool: 1.5}
