"""One step of a language model, as a graph: some new tokens of each of some sequences."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.hub.picking import pick
from tpugen.compiler.frontends.hub.routing import route
from tpugen.compiler.frontends.hub.shares import CACHE, Share, Stored
from tpugen.compiler.interface import Imported
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.control import Outcome, Pass, repeat
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.operations import Collective, Combine, Custom, Pattern, Unpack
from tpugen.compiler.ir.structure import concatenate, contract, custom, reduce, take
from tpugen.compiler.ir.value import Value, constant, in_layer, input_for, make
from tpugen.compiler.library.activations import gelu, sigmoid
from tpugen.compiler.library.axes import rms_normalised, standardised
from tpugen.compiler.library.indexing import iota
from tpugen.kernels.lang import ProgramBuilder, Tensor
from tpugen.kernels.lang.maths.elementary import LOG2_E
from tpugen.kernels.ops.experts import mix
from tpugen.kernels.ops.paged_attention import CACHED, NEW, PAGES, append_and_attend

_Values = Mapping[str, Value]
_Tensors = Sequence[Tensor]


def stack_name(name: str, stack: range) -> str:
    return f"{name} from layer {stack.start}"


def step_inputs(share: Share, sequences: int, queries: int) -> dict[str, np.ndarray]:
    """Those of a step with nothing to do. ``table`` is as for paged attention."""
    shapes = {"tokens": (sequences, queries), "top_k": (sequences,), "seed": (sequences,)}
    shapes["table"] = sequences, PAGES + ceil_div(share.context, share.page)
    inputs = {name: np.zeros(shape, np.int32) for name, shape in shapes.items()}
    return inputs | {"temperature": np.zeros(sequences, np.float32)}


def import_step(share: Share, sequences: int, queries: int, exact: bool) -> Imported:
    """Its outputs are the ``next`` token of each sequence, and the ``logits`` of every row.

    The weights and the cache are its first inputs, so every step has them at the same addresses.
    """
    arrays = {name: x.blank for name, x in share.ends.items()}
    for stack in share.stacks:
        for name, x in share.layer.items():
            arrays[stack_name(name, stack)] = np.broadcast_to(x.blank, (len(stack), *x.blank.shape))
    arrays |= step_inputs(share, sequences, queries)
    inputs = {name: input_for(name, x) for name, x in arrays.items()}
    return Imported(Graph(_Step(share, inputs).outputs()), arrays)


class _Step:
    def __init__(self, share: Share, inputs: _Values) -> None:
        self._share, self._inputs = share, inputs
        self._shape, self._recipe = share.model.shape, share.model.recipe
        self._sequences, self._queries = shape = inputs["tokens"].shape
        self._rows, self._stored = self._sequences * self._queries, share.ends | share.layer
        with in_layer("embedding"):
            cached, new = (inputs["table"][:, x : x + 1] for x in (CACHED, NEW))
            self._live = (iota(shape, 1) < new).reshape(self._rows, 1)
            positions = f.where(iota(shape, 1) < new, cached + iota(shape, 1), 0)
            self._positions = take(inputs["positions"], positions.reshape(self._rows), 0)

    def outputs(self) -> dict[str, Value]:
        inputs, share = self._inputs, self._share
        with in_layer("embedding"):
            tokens = inputs["tokens"].reshape(self._rows)
            x = concatenate([take(inputs[name], tokens, 0) for name in share.embeddings], 1)
            x = x.astype("float32") * self._recipe.embedding_multiplier
            x += self._positions if self._shape.positions else 0
        for stack in share.stacks:
            with in_layer("layers"):
                (x,) = repeat(partial(self._layer, stack), [x], most=len(stack))
        with in_layer("head"):
            x = self._norm(x, inputs, "last_norm")
            x = concatenate([self._linear(x, inputs, name) for name in share.output_heads], 1)
            x = self._of_all_chips(x * (1 / self._recipe.logits_scaling)).move(0, 1)
            logits = x.reshape(self._rows, share.chips * share.vocabulary)
        with in_layer("next token"):
            cached, new = (inputs["table"][:, x] for x in (CACHED, NEW))
            rows = iota([self._sequences], 0) * self._queries + f.maximum(new - 1, 0)
            last = take(logits, rows, 0) if self._queries > 1 else logits
            choices = (inputs[name] for name in ("temperature", "top_k", "seed"))
            return {"next": pick(share, last, cached + new, *choices), "logits": logits}

    def _layer(self, stack: range, turn: Pass, x: Value) -> Outcome:
        w = {name: turn.item(self._inputs[stack_name(name, stack)]) for name in self._share.layer}
        with in_layer("attention"):
            x = self._added(x, self._attention(self._norm(x, w, "norm1"), w), w.get("out.bias"))
        with in_layer("feed-forward"):
            block = self._experts if self._shape.sparse_layers else self._feed_forward
            x = self._added(x, block(self._norm(x, w, "norm2"), w), w.get("down.bias"))
        return Outcome([x])

    def _norm(self, x: Value, w: _Values, name: str) -> Value:
        if self._recipe.centred:
            return standardised(x, [-1], self._recipe.epsilon)[0] * w[name] + w[f"{name}.bias"]
        return rms_normalised(x, [-1], self._recipe.epsilon)[0] * w[name]

    def _linear(self, x: Value, w: _Values, name: str, *, biased: bool = True) -> Value:
        stored, matrix = self._stored[name], w[name]
        if stored.packed:
            matrix = make(Unpack(stored.packed, stored.shape[0]), [matrix])
        sums = contract(x, matrix if stored.transposed else matrix.move(0, 1), 0, 1)
        return sums + w.get(f"{name}.bias", 0) if biased else sums

    def _of_all_chips(self, x: Value) -> Value:
        everyone = Collective(Pattern.ALL_GATHER, (tuple(range(self._share.chips)),))
        return make(everyone, [x.dense()]) if self._share.chips > 1 else x[None]

    def _added(self, x: Value, part: Value, bias: Value | None) -> Value:
        """An all-reduce would add up each row in an order of its own, by its place in the batch."""
        total = reduce(Combine.SUM, self._of_all_chips(part), [0])[0] + (bias or 0)
        return total * self._recipe.residual_multiplier + x

    def _attention(self, x: Value, w: _Values) -> Value:
        share, depth = self._share, self._shape.head_size
        qkv = self._linear(x, w, "qkv").reshape(self._rows, share.heads, depth)
        turned = constant(np.arange(share.heads)[:, None] < share.heads - share.kv_heads)
        if self._recipe.head_norms:
            qkv = f.where(turned, self._norm(qkv, w, "head_norms"), qkv)
        if not self._shape.positions:  # values turn by no angle, so that all heads go in one pass
            factors = self._positions.reshape(self._rows, 1, 2, depth)
            swapped = qkv.reshape(self._rows, share.heads, 2, depth // 2)[:, :, ::-1]
            cosines, sines = (f.where(turned, factors[:, :, n], 1 - n) for n in (0, 1))
            qkv = qkv * cosines + swapped.reshape(*qkv.shape) * sines
        cut = share.cut(self._queries)
        gain = LOG2_E * (self._recipe.attention_multiplier or depth**-0.5)

        def add(p: ProgramBuilder, operands: _Tensors, results: _Tensors) -> None:
            append_and_attend(p, cut, *operands, *results, gain=gain)

        outer, heads = (self._sequences, self._queries), share.kv_heads * share.group
        op = Custom(add, (("bf16", (*outer, heads, depth)),), remote=False, vmem=cut.vmem)
        qkv = qkv.astype("bf16").reshape(*outer, share.heads, depth)
        (y,) = custom(op, [qkv, w[CACHE], self._inputs["table"]])
        return self._linear(y.reshape(self._rows, heads * depth), w, "out", biased=False)

    def _feed_forward(self, x: Value, w: _Values) -> Value:
        y, name = self._linear(x, w, "gate" if self._shape.gated else "up"), self._recipe.activation
        y = gelu(y, approximate=name != "gelu") if "gelu" in name else y * sigmoid(y)
        y = self._linear(x, w, "up") * y if self._shape.gated else y
        return self._linear(y, w, "down", biased=False)

    def _experts(self, x: Value, w: _Values) -> Value:
        names, scores = ("gate", "up", "down"), self._linear(x, w, "router")
        shares = route(
            scores, self._live, self._shape.experts_per_token, self._recipe.norm_topk_prob
        )

        def add(p: ProgramBuilder, operands: _Tensors, results: _Tensors) -> None:
            rows, picks, gates, *stacks = operands
            forms: list[Stored] = [self._stored[name] for name in names]
            weights = [
                x.permute(0, 2, 1) if y.transposed else x
                for x, y in zip(stacks, forms, strict=True)
            ]
            mix(p, rows, picks, gates, weights, *results, packed=self._share.packed)

        op = Custom(add, (("float32", x.shape),), remote=False)
        return custom(op, [x.astype("bf16"), *shares, *(w[name] for name in names)])[0]
