"""Builds a network's graph, with its backward pass and its updates if it trains."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from tpugen.analysis.transformers import steps
from tpugen.analysis.transformers.operations import Operation, Setting
from tpugen.analysis.transformers.steps import Passes, is_repeated, layer_of, sharers
from tpugen.arch.errors import InputError
from tpugen.arch.formats import DTYPES, INT8
from tpugen.compiler.interface import Imported
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.limits import check_size
from tpugen.compiler.ir.operations import Collective, Combine, Op, Pattern, Unpack
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.structure import contract, pad
from tpugen.compiler.ir.types import numpy_type
from tpugen.compiler.ir.value import Node, Value, apply, filled, in_layer, input_for, make
from tpugen.compiler.library.activations import clip

_Operands = dict[Operation, list[Value]]


class _Maker:
    def __init__(self, setting: Setting, share: float) -> None:
        self._share, self._awaited = share, dict[Node, Value]()
        self._split, self._format, self._packed = setting
        self.dtype = next(name for name, x in DTYPES.items() if x.format is setting.format)
        self.arrays, self.outputs = dict[str, np.ndarray](), dict[str, Value]()

    def given(self, dtype: str, shape: Shape) -> Value:
        check_size(shape)
        name = f"input {len(self.arrays)}"
        self.arrays[name] = np.broadcast_to(np.zeros((), numpy_type(dtype)), shape)
        return input_for(name, self.arrays[name])

    def keep(self, x: Value) -> None:
        self.outputs[f"output {len(self.outputs)}"] = x

    def cache(self, x: Value) -> Value:
        if x.dtype == self.dtype or self._format is not INT8:
            return x.astype(self.dtype)
        return clip(apply(Op.ROUND, x.astype("float32") * 8), -127, 127).astype("int8")

    def product(self, a: Value, b: Value) -> Value:
        """(batch, M, K) by (batch, K, N). The compiler rounds floats by itself."""
        awaited, whole = self._awaited.get(b.node), self._format is INT8
        a, b = (self.cache(x) if whole else x for x in (a, b))
        y = contract(a, b.move(-1, -2), b.rank - 2, a.rank - b.rank + 1)
        y = y.astype("float32") * 0.01 if whole else y
        return y + awaited[:1].astype("float32") if awaited else y

    def collective(self, kind: str, pattern: Pattern, x: Value) -> Value:
        """A gather and a reduce-scatter give a flat tensor."""
        if (ways := self._split[kind]) == 1:
            return x
        sums = pattern in (Pattern.ALL_REDUCE, Pattern.REDUCE_SCATTER)
        op, y = Collective(pattern, self._split.members(kind), Combine.SUM if sums else None), x
        if pattern in (Pattern.REDUCE_SCATTER, Pattern.ALL_TO_ALL):
            y = pad(x.reshape(x.size), [(0, -x.size % ways)], filled(0, x.dtype, ()))
            y = y.reshape(ways, y.size // ways)
        y = make(op, [y.dense()])
        resized = pattern in (Pattern.ALL_GATHER, Pattern.REDUCE_SCATTER)
        return y.reshape(y.size) if resized else y.reshape(y.size)[: x.size].reshape(*x.shape)

    def weights(self, x: Operation) -> list[Value]:
        """A packed one has a value for each of its matrices."""
        if not x.weights:
            return []
        ways, shape = self._split["fsdp"], (*x.shape[:-2], *x.weights[:2])
        if packed := self._packed:
            if ways > 1:
                raise InputError("packed weights cannot be gathered")
            lines, op = (packed.lines(shape[-2]), shape[-1]), Unpack(packed, shape[-2])
            return [make(op, [self.given("uint8", lines)]) for _ in range(prod(shape[:-2]))]
        whole = self.given(self.dtype, shape)
        if ways > 1:  # a product waits for the share that is gathered, as if for its bias
            with in_layer(layer_of(x, steps.GATHERS)):
                own = self.given(self.dtype, (ceil(prod(shape) * self._share / ways),))
                self._awaited[whole.node] = self.collective("fsdp", Pattern.ALL_GATHER, own)
        return [whole]

    def update(self, x: Operation, gradient: Value) -> None:
        """By Adam."""
        assert x.weights
        self.keep(whole := gradient.astype("bf16"))
        if x.weights.tied:
            return
        own = whole.reshape(whole.size)[: ceil(whole.size * self._share)]
        with in_layer(layer_of(x, steps.GRADIENTS)):
            for kind in sharers(x.weights):
                own = self.collective(kind, Pattern.REDUCE_SCATTER, own)
        with in_layer(layer_of(x, steps.OPTIMISER)):
            own = own.astype("float32")
            mean, square, whole = (self.given("float32", own.shape) for _ in range(3))
            mean, square = mean * 0.9 + own * 0.1, square * 0.99 + own * own * 0.01
            whole = whole * 0.999 - mean * f.rsqrt(square + 1e-8) * 1e-3
            own = whole.astype("bf16")
        with in_layer(layer_of(x, steps.GRADIENTS)):
            for kind in sharers(x.weights)[:0:-1]:
                own = self.collective(kind, Pattern.ALL_GATHER, own)
        for y in (mean, square, whole, own):
            self.keep(y)


def _forward(g: _Maker, operations: Sequence[Operation]) -> tuple[_Operands, Value]:
    operands, results = _Operands(), dict[Operation, Value]()
    for x in operations:
        operands[x] = [*(results[y] for y in x.operands), *g.weights(x)]
        with in_layer(layer_of(x)):
            results[x] = x.forward(g, *operands[x])
    return operands, results[operations[-1]]


def _again(
    g: _Maker, operations: Sequence[Operation], first: _Operands, *, redo: bool
) -> _Operands:
    """What the backward pass reads. Gathered weights are not kept, and are gathered again.

    To ``redo`` a layer, it starts from a new input, as the compiler would merge the two passes.
    """
    operands, results = _Operands(), dict[Operation, Value]()
    for x in operations:
        operands[x] = first[x][: len(x.operands)]
        if redoing := redo and is_repeated(x):
            operands[x] = [
                results[y] if y.place.block == x.place.block else g.given("float32", y.shape)
                for y in x.operands
            ]
        operands[x] += g.weights(x)
        if redoing:
            with in_layer(layer_of(x, suffix=steps.AGAIN)):
                results[x] = x.forward(g, *operands[x])
    return operands


def import_network(operations: Sequence[Operation], setting: Setting, passes: Passes) -> Imported:
    operands, last = _forward(g := _Maker(setting, passes.share), operations)
    if not passes.trains:
        with in_layer(layer_of(operations[-1])):
            g.keep(last)
        return Imported(Graph(g.outputs), g.arrays)
    operands, gradients = _again(g, operations, operands, redo=passes.recomputes), {}
    for x in reversed(operations):
        with in_layer(layer_of(x, suffix=steps.BACKWARD)):
            found = x.backward(g, gradients.get(x, last), *operands[x])
            for y, dy in zip(x.operands, found, strict=False):
                gradients[y] = gradients[y] + dy if y in gradients else dy
            if x.weights:
                g.update(x, found[-1])
    return Imported(Graph(g.outputs), g.arrays)
