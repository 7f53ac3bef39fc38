"""One chip's share of a transformer's prefill, of a decoded token, and of a training step."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

from tpugen.analysis.parallelism import Parallelism
from tpugen.analysis.work import Attention, Collective, Item, Matmul, Phase, Stream
from tpugen.arch.errors import InputError
from tpugen.arch.formats import Format
from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.hub.shapes import Transformer

_Items = Iterator[tuple[Item, float]]
_NORM_STEPS, _ACTIVATION_STEPS, _ADAM_STEPS = 10, 10, 14  # of the vector unit, for each vector
_GRADIENT_BYTES, _ADAM_BYTES = 2, 12  # for each weight: bf16, and then two moments and fp32 itself
_KEPT_BYTES = 34  # for the backward pass, by token, width and layer (Korthikanti et al., 2022)
_MICROBATCHES = 4  # for each stage of a pipeline


@dataclass(frozen=True)
class Job:
    """``batch`` sequences of ``context`` tokens. Weights and the KV cache are in ``format``."""

    model: Transformer
    split: Parallelism
    format: Format
    batch: int
    context: int

    def phases(self) -> list[Phase]:
        model, split = self.model, self.split
        experts = model.experts if model.sparse_layers else 1
        for kind, most in (
            ("tensor", model.heads),
            ("pipeline", model.layers),
            ("expert", experts),
        ):
            if split[kind] > most:
                raise InputError(f"this model allows {kind} parallelism of at most {most}")
        stages, tokens = split["pipeline"], self.batch * self.context
        weights, cache = sum(self._weights()) * self.format.element_bytes, self._cache_bytes()
        # A pipeline fills and drains for a batch, but in decoding each token follows the last.
        parts = min(self._sequences, _MICROBATCHES * stages if stages > 1 else 1)
        turns, sequences = parts + stages - 1, ceil_div(self._sequences, parts)
        prefill = [(x, n * turns) for x, n in self._stage(sequences, self.context, scored=1)]
        decode = [
            (x, n * stages) for x, n in self._stage(ceil_div(self._sequences, stages), 1, scored=1)
        ]
        forward = self._stage(sequences, self.context, scored=self.context)
        train = [(y, n * turns) for x, n in forward for y in (x, *_backward(x))]
        kept = _KEPT_BYTES * sequences * self.context * model.width / split["tensor"]
        kept *= ceil_div(model.layers, stages) * min(parts, stages)
        state = sum(self._weights()) * _GRADIENT_BYTES + self._own_weights() * _ADAM_BYTES
        return [
            Phase("prefill", prefill, weights + cache, tokens),
            Phase("decode", decode, weights + cache, self.batch),
            Phase("train", [*train, *self._update()], weights + state + kept, tokens),
        ]

    @property
    def _sequences(self) -> int:
        """On each chip. Outside the experts, their chips split the batch too."""
        return ceil_div(self.batch, self.split["data"] * self.split["expert"])

    def _part(self, extent: int) -> int:
        return ceil_div(extent, self.split["tensor"])

    @property
    def _depth(self) -> float:
        """The share of the layers that the longest stage has."""
        return ceil_div(self.model.layers, self.split["pipeline"]) / self.model.layers

    def _weights(self) -> tuple[float, float]:
        """On each chip: those that every token uses, and those of its experts."""
        m, part = self.model, self._part
        block = (2 + m.gated) * m.width
        attention = 2 * m.width * m.head_size * (part(m.heads) + part(m.kv_heads))
        dense = m.layers * attention + (m.layers - m.sparse_layers) * block * part(m.hidden)
        dense += m.sparse_layers * (block * part(m.shared_hidden) + m.width * m.experts)
        tables = 1 if m.tied or self.split["pipeline"] > 1 else 2
        ends = tables * m.embedding_width * part(m.vocabulary) + m.positions * m.width
        ends += 2 * m.width * m.embedding_width * (m.embedding_width != m.width)  # to project them
        experts = m.sparse_layers * ceil_div(m.experts, self.split["expert"])
        return (
            dense * self._depth + ends,
            experts * block * part(m.expert_hidden) * self._depth,
        )

    def _own_weights(self) -> float:
        """Those that a chip updates. The chips that share a weight split its optimiser's state."""
        dense, experts = self._weights()
        return (dense / self.split["expert"] + experts) / self.split["data"]

    @property
    def _spans(self) -> list[tuple[int, float]]:
        """The most keys that a token sees, each with the number of a stage's layers that do so."""
        m = self.model
        kinds = (self.context, m.layers - m.windowed_layers), (m.window, m.windowed_layers)
        return [(min(span, self.context), count * self._depth) for span, count in kinds if count]

    def _cache_bytes(self) -> float:
        token = 2 * self._part(self.model.kv_heads) * self.model.head_size
        kept = sum(span * layers for span, layers in self._spans)
        return token * self._sequences * kept * self.format.element_bytes

    def _together(self, kind: str, name: str, size: float, times: float) -> _Items:
        if self.split[kind] > 1 and times:
            yield Collective(name, ceil(size), self.split.groups[kind]), times

    def _product(self, m: int, k: int, n: int, count: float = 1, epilogue: float = 2) -> Matmul:
        return Matmul(m, k, n, self.format, count, transposed=True, epilogue=epilogue)

    def _feed_forward(self, rows: int, hidden: int, times: float, count: float = 1) -> _Items:
        if hidden and times:
            width, up = self.model.width, (1 + self.model.gated) * self._part(hidden)
            yield self._product(rows, width, up, count, _ACTIVATION_STEPS), times
            yield self._product(rows, self._part(hidden), width, count), times

    def _stage(self, sequences: int, new: int, *, scored: int) -> _Items:
        """One pass of ``new`` tokens of each sequence, of which ``scored`` get logits."""
        m, tokens = self.model, sequences * new
        layers, sparse = m.layers * self._depth, m.sparse_layers * self._depth
        heads, kv_heads = self._part(m.heads), self._part(m.kv_heads)
        activations = 2 * tokens * m.width
        yield Stream(tokens, m.width, _NORM_STEPS, activations, activations), 2 * layers
        yield self._product(tokens, m.width, (heads + 2 * kv_heads) * m.head_size), layers
        queries = new * ceil_div(heads, kv_heads)
        for span, times in self._spans:
            early = max(span - (self.context - new + 1), 0)  # tokens with fewer keys before them
            keys = span - early * (early + 1) // 2 // new
            yield Attention(sequences * kv_heads, queries, keys, m.head_size, self.format), times
        yield self._product(tokens, heads * m.head_size, m.width), layers
        yield from self._feed_forward(tokens, m.hidden, layers - sparse)
        if sparse:
            # Each token picks its experts at random, and one that nobody picks is not read.
            chosen, visits = m.experts_per_token, tokens * m.experts_per_token
            picked = 1 - (1 - chosen / m.experts) ** (tokens * self.split["expert"])
            active = max(picked * ceil_div(m.experts, self.split["expert"]), 1)
            yield self._product(tokens, m.width, m.experts), sparse
            yield from self._feed_forward(
                max(round(visits / active), 1), m.expert_hidden, sparse, active
            )
            yield from self._feed_forward(tokens, m.shared_hidden, sparse)
            yield from self._together("expert", "all_to_all", activations * chosen, 2 * sparse)
        yield from self._together("tensor", "all_reduce", activations, 2 * layers)
        yield from self._together("pipeline", "permute", activations, 1)
        if m.vocabulary:
            yield self._product(sequences * scored, m.embedding_width, self._part(m.vocabulary)), 1

    def _update(self) -> _Items:
        (dense, experts), own = self._weights(), self._own_weights()
        yield from self._together("expert", "all_reduce", dense * _GRADIENT_BYTES, 1)
        size = (dense / self.split["expert"] + experts) * _GRADIENT_BYTES
        yield from self._together("data", "all_reduce", size, 1)
        moved = own * (_GRADIENT_BYTES + _ADAM_BYTES)
        yield Stream(1, ceil(own), _ADAM_STEPS, moved, moved), 1


def _backward(x: Item) -> list[Item]:
    if isinstance(x, Matmul):  # the gradients of its input and of its weights
        return [x._replace(k=x.n, n=x.k), x._replace(m=x.k, k=x.m, epilogue=0)]
    return [x, x] if isinstance(x, Attention) else [x]
