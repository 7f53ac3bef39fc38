"""What a transformer is made of. Each kind has its items for the formulas, and its graph.

The graphs are for timing. They move and multiply what a real model does, but hold no weights.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from tpugen.analysis import work
from tpugen.analysis.parallelism import Parallelism
from tpugen.analysis.work import Item, Matmul, Stream
from tpugen.arch.formats import Format
from tpugen.arch.packed import Packed
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Attention, Combine, Pattern
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.structure import concatenate, reduce, take
from tpugen.compiler.ir.value import Value, constant, make
from tpugen.compiler.library.activations import gelu, sigmoid
from tpugen.compiler.library.axes import standardised

# Of the vector unit, for each vector.
_NORM_STEPS, _ACTIVATION_STEPS, _PLAIN_STEPS = 10, 10, 2
_SCATTERING = 3  # times as long as a gather, as it reads, adds and writes
_Items = Iterator[tuple[Item, float]]
_Gradients = Sequence[Value]


class Setting(NamedTuple):
    """Weights and the KV cache are in ``format``, unless the weights are ``packed``."""

    split: Parallelism
    format: Format
    packed: Packed | None


class Maker(Protocol):
    dtype: str

    def given(self, dtype: str, shape: Shape) -> Value: ...
    def keep(self, x: Value) -> None: ...
    def product(self, a: Value, b: Value) -> Value: ...
    def cache(self, x: Value) -> Value: ...
    def collective(self, kind: str, pattern: Pattern, x: Value) -> Value: ...


class Place(NamedTuple):
    """An operation's ``layer``, and the ``block`` that it lies in, which runs so many ``times``."""

    layer: str
    block: str
    times: float


class Weights(NamedTuple):
    """A chip holds ``held`` matrices of ``k`` by ``n``. A ``tied`` one is the embedding's."""

    k: int
    n: int
    held: int = 1
    expert: bool = False
    tied: bool = False


@dataclass(frozen=True, eq=False)
class Operation:
    """One with ``weights`` gets them as a last operand, and gives their gradient likewise."""

    place: Place
    operands: tuple["Operation", ...]
    shape: Shape
    weights: Weights | None = None

    def items(self, setting: Setting) -> _Items:
        """Each comes with its share of the passes. Some have none, as they join a product."""
        yield from ()

    def gradient_items(self, setting: Setting) -> _Items:
        return self.items(setting)

    def forward(self, g: Maker, *operands: Value) -> Value:
        return operands[0].reshape(*self.shape)

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        return [dy.reshape(*operands[0].shape)]

    def _stream(self, steps: float, *, indexed: bool = False) -> _Items:
        rows, size = prod(self.shape[:-1]), 2 * prod(self.shape)
        yield Stream(rows, self.shape[-1], steps, size, size, rows * indexed), 1

    def _picking(self) -> _Items:
        return self._stream(_PLAIN_STEPS, indexed=True)


class Reshape(Operation):
    """The same elements, in another shape."""


class Given(Operation):
    """What enters the first layer."""

    def forward(self, g: Maker, *operands: Value) -> Value:
        return g.given("float32", self.shape)

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        g.keep(dy)
        return []


class Embed(Operation):
    """A sample has its input given instead, as each index would cost a replay much time."""

    def items(self, setting: Setting) -> _Items:
        return self._picking()

    def gradient_items(self, setting: Setting) -> _Items:
        return ((x, _SCATTERING) for x, _ in self._picking())


@dataclass(frozen=True, eq=False)
class Norm(Operation):
    centred: bool = False

    def items(self, setting: Setting) -> _Items:
        return self._stream(_NORM_STEPS)

    def forward(self, g: Maker, *operands: Value) -> Value:
        (x,), gain = operands, g.given("float32", self.shape[-1:])
        if self.centred:
            return standardised(x, [-1], 1e-5)[0] * gain + g.given("float32", gain.shape)
        return x * f.rsqrt(f.mean(x * x, [-1]) + 1e-5) * gain

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        (x,), dy = operands, dy * g.given("float32", self.shape[-1:])
        scale = g.given("float32", (*self.shape[:-1], 1))
        return [(dy - x * (scale * scale * f.mean(dy * x, [-1]))) * scale]


@dataclass(frozen=True, eq=False)
class Linear(Operation):
    """An operand of rank 3 has a matrix for each of its parts, of which ``in_use`` are read."""

    activated: bool = False
    in_use: float = 1

    def _matmul(self, setting: Setting) -> Matmul:
        (*_, m, n), k = self.shape, self.operands[0].shape[-1]
        steps = _ACTIVATION_STEPS if self.activated else _PLAIN_STEPS
        return Matmul(m, k, n, setting.format, self.in_use, False, steps, setting.packed)

    def items(self, setting: Setting) -> _Items:
        yield self._matmul(setting), 1

    def gradient_items(self, setting: Setting) -> _Items:
        x = self._matmul(setting)
        yield x._replace(k=x.n, n=x.k, transposed=True), 1
        yield x._replace(m=x.k, k=x.m, epilogue=0), 1

    def forward(self, g: Maker, *operands: Value) -> Value:
        x, *matrices = operands
        if len(matrices) > 1:  # as packed ones come
            return concatenate([g.product(x[n], w)[None] for n, w in enumerate(matrices)], 0)
        return g.product(x, *matrices).reshape(*self.shape)

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        x, w = operands
        return g.product(dy, w.move(-1, -2)), g.product(x.move(-1, -2), dy)


class Activate(Operation):
    """GELU, or with a second operand SwiGLU."""

    def forward(self, g: Maker, *operands: Value) -> Value:
        x, *others = operands
        return x * sigmoid(x) * others[0] if others else gelu(x)

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        x, *others = operands
        share = sigmoid(x if others else x * 1.702)
        slope = share * (x * (1 - share) + 1) * dy
        return [slope * others[0], x * share * dy] if others else [slope]


class Add(Operation):
    def forward(self, g: Maker, *operands: Value) -> Value:
        return operands[0] + operands[1]

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        return dy, dy


class Rotate(Operation):
    """Rotary positions, for (rows, heads, depth)."""

    def forward(self, g: Maker, *operands: Value) -> Value:
        x, (rows, _, depth) = operands[0], self.shape
        angles = np.arange(rows)[:, None, None] / np.arange(1, depth + 1)
        cosines, sines = (constant(turn(angles), "float32") for turn in (np.cos, np.sin))
        return x * cosines + concatenate([-x[..., depth // 2 :], x[..., : depth // 2]], -1) * sines

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        return [self.forward(g, dy)]


class Join(Operation):
    """Along the last axis. The second operand may have one head for all."""

    def forward(self, g: Maker, *operands: Value) -> Value:
        a, b = operands
        return concatenate([a, b.broadcast((*a.shape[:-1], b.shape[-1]))], -1)

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        (a, b), rest = operands, dy[..., operands[0].shape[-1] :]
        return dy[..., : a.shape[-1]], reduce(Combine.SUM, rest, [1] * (b.shape != rest.shape))


class Cache(Operation):
    """Stores its operands. It gives (sequences, tokens, heads, depth), which lie head by head."""

    def forward(self, g: Maker, *operands: Value) -> Value:
        sequences, tokens, heads, depth = self.shape
        for x in operands:
            g.keep(stored := g.cache(x))
            if stored.size == prod(self.shape):
                return stored.reshape(*self.shape)
        return g.given(g.dtype, (sequences, heads, tokens, depth)).move(1, 2)


@dataclass(frozen=True, eq=False)
class Attend(Operation):
    """Takes q, k and v, as (rows, heads, depth). Without v, the values are part of the keys.

    ``spans`` has the most keys that a query sees, each for a share of the layers.
    """

    sequences: int = 1
    causal: bool = False
    spans: Sequence[tuple[int, float]] = ()

    def items(self, setting: Setting) -> _Items:
        (rows, heads, depth), (*keys, kv_heads, _) = (x.shape for x in self.operands[:2])
        new, context = rows // self.sequences, prod(keys) // self.sequences
        for span, share in self.spans or [(context, 1)]:
            span = min(span, context)
            early = max(span - (context - new + 1), 0) * self.causal  # which see fewer
            seen, latent = span - early * (early + 1) // 2 // new, len(self.operands) < 3
            sizes = self.sequences * kv_heads, new * heads // kv_heads, seen, depth, self.shape[-1]
            yield work.Attention(*sizes, setting.format, latent), share

    def gradient_items(self, setting: Setting) -> _Items:
        return ((x, 2 * share) for x, share in self.items(setting))

    def _by_head(self, x: Value) -> Value:
        """As (sequences, heads of keys, heads that share them, tokens, depth)."""
        (*rows, heads, depth), kv_heads = x.shape, self.operands[1].shape[-2]
        tokens = prod(rows) // self.sequences
        apart = x.reshape(self.sequences, tokens, kv_heads, heads // kv_heads, depth)
        return apart.move(1, 3)

    def forward(self, g: Maker, *operands: Value) -> Value:
        q, k, *rest = map(self._by_head, operands)
        v = rest[0] if rest else k[..., : self.shape[-1]]
        lone = q.shape[3] == 1  # then the heads that share their keys go as one
        q = q.move(2, 3) if lone else q
        k, v = (x.broadcast((*q.shape[:3], *x.shape[3:])) for x in (k, v))
        y = make(Attention("float32", tuple(range(5)), self.causal and not lone), [q, k, v])
        return (y if lone else y.move(3, 1).dense()).reshape(*self.shape)

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        """As JAX has it, with the scores made again and stored."""
        q, k, v, dy = (self._by_head(x) for x in (*operands, dy))
        (*outer, group, tokens, _), k, v = q.shape, k[:, :, 0], v[:, :, 0]
        q, dy = (x.reshape(*outer, group * tokens, x.shape[-1]) for x in (q, dy))
        scores = g.product(q, k.move(-1, -2))
        if self.causal:
            mask = constant(np.where(np.tri(tokens), 0, -1e30), "float32")
            scores = (scores.reshape(*outer, group, tokens, tokens) + mask).reshape(*scores.shape)
        weights, dw = f.softmax(scores, -1), g.product(dy, v.move(-1, -2))
        ds = weights * (dw - reduce(Combine.SUM, weights * dw, [-1]))
        dq = g.product(ds, k).reshape(*outer, group, tokens, q.shape[-1]).move(3, 1)
        dk, dv = (g.product(x.move(-1, -2), y).move(2, 1) for x, y in ((ds, q), (weights, dy)))
        return [x.reshape(*y.shape) for x, y in zip((dq, dk, dv), operands, strict=True)]


@dataclass(frozen=True, eq=False)
class Together(Operation):
    """An all-reduce or an all-to-all, among the chips of a ``kind`` of parallelism."""

    kind: str = ""
    pattern: Pattern = Pattern.ALL_REDUCE

    def items(self, setting: Setting) -> _Items:
        yield work.Collective(self.pattern, 2 * prod(self.shape), setting.split.group(self.kind)), 1

    def forward(self, g: Maker, *operands: Value) -> Value:
        return g.collective(self.kind, self.pattern, operands[0].astype("bf16")).astype("float32")

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        return [self.forward(g, dy)]


def _rows_of(g: Maker, x: Value, shape: Shape) -> Value:
    rows = x.reshape(prod(x.shape[:-1]), x.shape[-1])
    return take(rows, g.given("int32", (prod(shape[:-1]),)), 0).reshape(*shape)


class Deal(Operation):
    """Gives each expert the rows of its tokens."""

    def items(self, setting: Setting) -> _Items:
        return self._picking()

    def forward(self, g: Maker, *operands: Value) -> Value:
        return _rows_of(g, operands[0].astype("bf16"), self.shape).astype("float32")

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        rows, width = operands[0].shape
        picked = _rows_of(g, dy, (max(prod(self.shape[:-1]) // rows, 1), rows, width))
        return [reduce(Combine.SUM, picked, [0])[0]]


@dataclass(frozen=True, eq=False)
class Mix(Operation):
    """Takes the experts' rows and the router's scores, and adds up each token's ``chosen``."""

    chosen: int = 1

    def items(self, setting: Setting) -> _Items:
        return ((x, self.chosen) for x, _ in self._picking())

    def forward(self, g: Maker, *operands: Value) -> Value:
        rows, scores = operands
        shares, picked = f.softmax(scores, -1), _rows_of(g, rows, (self.chosen, *self.shape))
        first, *others = (picked[n] * shares[:, n : n + 1] for n in range(self.chosen))
        return sum(others, first)

    def backward(self, g: Maker, dy: Value, *operands: Value) -> _Gradients:
        rows, scores = operands
        return _rows_of(g, dy, rows.shape), f.softmax(scores, -1) * f.mean(dy, [-1])


class Loss(Operation):
    """It gives the gradient of the cross-entropy, which is where the backward pass starts."""

    def items(self, setting: Setting) -> _Items:
        return self._stream(_NORM_STEPS)

    def gradient_items(self, setting: Setting) -> _Items:
        yield from ()

    def forward(self, g: Maker, *operands: Value) -> Value:
        return f.softmax(operands[0], -1) * (1 / self.shape[0])
