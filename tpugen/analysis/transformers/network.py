"""One chip's operations for a pass of a transformer. Each kind of block is there just once."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tpugen.analysis.parallelism import Parallelism
from tpugen.analysis.transformers.operations import (
    Activate,
    Add,
    Attend,
    Cache,
    Deal,
    Embed,
    Given,
    Join,
    Linear,
    Loss,
    Mix,
    Norm,
    Operation,
    Place,
    Reshape,
    Rotate,
    Together,
    Weights,
)
from tpugen.arch.units import ceil_div, round_up
from tpugen.compiler.frontends.hub.shapes import Latent, Transformer
from tpugen.compiler.ir.operations import Pattern

FIRST = "first"  # the block that nothing runs before, to hide its weights' way to the chip


class Load(NamedTuple):
    """A "prefill", a "decode" or a "train" pass over ``sequences`` of ``context`` tokens."""

    phase: str
    sequences: int
    context: int


def share_of(model: Transformer, split: Parallelism) -> Transformer:
    """What tensor parallelism leaves to each chip."""
    names = "heads", "kv_heads", "vocabulary"
    names += "hidden", "encoder_hidden", "expert_hidden", "shared_hidden"
    own = {name: ceil_div(getattr(model, name), split["tensor"]) for name in names}
    return replace(model, **own | {"heads": round_up(own["heads"], own["kv_heads"])})


class Network:
    """``model`` is a chip's share. If it is a ``sample``, each kind of block runs once."""

    def __init__(
        self, model: Transformer, split: Parallelism, load: Load, *, sample: bool = False
    ) -> None:
        self._model, self._split, self._load, self._sample = model, split, load, sample
        self.operations, self._place = list[Operation](), Place("", "", 1)
        phase, sequences, context = load
        self._serves, self._memory = phase != "train", None
        depth = model.layers + model.encoder_layers
        self._stage = ceil_div(depth, split["pipeline"]) / depth  # the longest one's share

        if model.encoder_layers and phase != "decode":
            x = self._embed(sequences * context, "encoder")
            for _ in self._blocks("encoder", {False: model.encoder_layers}):
                x = self._half(x, partial(self._attention, causal=False))
                x = self._half(x, partial(self._feed_forward, hidden=model.encoder_hidden))
            self._memory = x
        if model.layers:
            whole = phase == "train" or (phase == "prefill" and not model.encoder_layers)
            x = self._embed(sequences * (context if whole else 1), "decoder")
            kinds = {False: model.layers - model.sparse_layers, True: model.sparse_layers}
            for sparse in self._blocks("decoder", kinds):
                x = self._decoder_block(x, sparse=sparse)
        if model.vocabulary and (model.layers or not self._serves):
            self._head(self.operations[-1])

    def _add(self, kind: type[Operation], layer: str, /, *operands: Operation, **rest: Any) -> Any:
        """Its shape is its first operand's, unless that is given."""
        rest = {"shape": operands[0].shape} | rest if operands else rest
        self.operations.append(kind(self._place._replace(layer=layer), operands, **rest))
        return self.operations[-1]

    def _blocks(self, stack: str, kinds: dict[bool, int]) -> Iterator[bool]:
        """Gives whether each has experts. The first layer is a block of its own."""
        present = [(sparse, count * self._stage) for sparse, count in kinds.items() if count]
        (sparse, count), others = present[0], present[1:]
        blocks = [(FIRST, sparse, min(count, 1)), ("", sparse, count - 1)]
        for name, sparse, count in (*blocks, *(("", *x) for x in others)):
            if count > 0:
                block = f"{stack} {name or ('sparse' if sparse else 'dense')}"
                self._place = Place("", block, 1 if self._sample else count)
                yield sparse

    def _embed(self, rows: int, stack: str) -> Operation:
        m, self._place = self._model, Place("", f"{stack} embedding", 1)
        if self._sample or not m.vocabulary:
            return self._add(Given, "embedding", shape=(rows, m.width))
        table = Weights(m.vocabulary, m.embedding_width, tied=bool(self.operations))
        x = self._add(Embed, "embedding", shape=(rows, m.embedding_width), weights=table)
        return x if m.embedding_width == m.width else self._linear("embedding", x, m.width)

    def _head(self, x: Operation) -> None:
        m, self._place = self._model, Place("", "head", 1)
        if self._serves and x.shape[0] > self._load.sequences:  # only the last token is scored
            x = self._add(Deal, "head", x, shape=(self._load.sequences, m.width))
        x = self._add(Norm, "head", x, centred=not m.gated)
        x = x if m.embedding_width == m.width else self._linear("head", x, m.embedding_width)
        tied = m.tied or self._split["pipeline"] > 1  # where no stage has both tables
        weights, shape = Weights(x.shape[1], m.vocabulary, tied=tied), (x.shape[0], m.vocabulary)
        logits = self._add(Linear, "head", x, shape=shape, weights=weights)
        if not self._serves:
            self._add(Loss, "loss", logits)

    def _decoder_block(self, x: Operation, *, sparse: bool) -> Operation:
        m = self._model
        x = self._half(x, partial(self._latent, latent=m.latent) if m.latent else self._attention)
        if m.encoder_layers:
            x = self._half(x, partial(self._attention, causal=False, across=True))
        last = self._experts if sparse else partial(self._feed_forward, hidden=m.hidden)
        return self._half(x, last)

    def _norm(self, x: Operation) -> Operation:
        return self._add(Norm, "norms", x, centred=not self._model.gated)

    def _together(self, kind: str, pattern: Pattern, x: Operation) -> Operation:
        if self._split[kind] == 1:
            return x
        return self._add(Together, f"{kind} parallelism", x, kind=kind, pattern=pattern)

    def _half(self, x: Operation, work: Callable[[Operation], Operation]) -> Operation:
        """With its norm and its residual. BERT and BART have the norm last."""
        norm_last = bool(self._model.encoder_layers and self._model.positions)
        y = self._together("tensor", Pattern.ALL_REDUCE, work(x if norm_last else self._norm(x)))
        y = self._add(Add, y.place.layer, y, x)
        return self._norm(y) if norm_last else y

    def _linear(self, layer: str, x: Operation, n: int, **rest: Any) -> Operation:
        weights = rest.pop("weights", Weights(0, 0))._replace(k=x.shape[-1], n=n)
        return self._add(Linear, layer, x, shape=(*x.shape[:-1], n), weights=weights, **rest)

    def _reshape(self, x: Operation, *shape: int) -> Operation:
        return self._add(Reshape, x.place.layer, x, shape=shape)

    def _heads(self, x: Operation, heads: int, depth: int, *, turned: bool = False) -> Operation:
        y = self._reshape(self._linear("projections", x, heads * depth), x.shape[0], heads, depth)
        return self._add(Rotate, "projections", y) if turned and depth % 2 == 0 else y

    def _cached(self, shape: tuple[int, ...], *new: Operation) -> Operation:
        """``shape`` is that of a token. Only decoding finds any there already."""
        phase, sequences, context = self._load
        tokens = context if phase == "decode" else new[0].shape[0] // sequences
        return self._add(Cache, "projections", *new, shape=(sequences, tokens, *shape))

    def _attend(self, *operands: Operation, width: int, causal: bool = True) -> Operation:
        m, (rows, heads, _) = self._model, operands[0].shape
        share = m.windowed_layers / m.layers if causal and not self._sample else 0
        spans = [(m.window, share), (self._load.context, 1 - share)]
        settings = {"sequences": self._load.sequences, "causal": causal}
        shape, spans = (rows, heads, width), [x for x in spans if x[1]]
        return self._add(Attend, "attention", *operands, shape=shape, spans=spans, **settings)

    def _merged(self, y: Operation) -> Operation:
        rows, heads, depth = y.shape
        return self._linear("projections", self._reshape(y, rows, heads * depth), self._model.width)

    def _attention(self, x: Operation, *, causal: bool = True, across: bool = False) -> Operation:
        """``across`` takes the keys and the values from the encoder."""
        m, source = self._model, self._memory if across else x
        turned, token = not (m.positions or m.encoder_layers), (m.kv_heads, m.head_size)
        q = self._heads(x, m.heads, m.head_size, turned=turned)
        pair = [[self._heads(source, *token, turned=x)] if source else [] for x in (turned, False)]
        kept = self._serves and (causal or across)
        k, v = (self._cached(token, *new) if kept else new[0] for new in pair)
        return self._merged(self._attend(q, k, v, width=m.head_size, causal=causal))

    def _latent(self, x: Operation, latent: Latent) -> Operation:
        """In decoding, the heads' matrices for keys and values move to the queries' side."""
        m, rows, layer = self._model, x.shape[0], "projections"
        y = self._norm(self._linear(layer, x, latent.query_rank)) if latent.query_rank else x
        q, turning = self._heads(y, m.heads, m.head_size), self._heads(y, m.heads, latent.rotary)
        turning = self._add(Rotate, layer, turning)
        shared = self._heads(x, 1, latent.rotary, turned=True)
        narrow = self._norm(self._linear(layer, x, latent.rank))

        def joined(a: Operation, b: Operation) -> Operation:
            return self._add(Join, layer, a, b, shape=(*a.shape[:-1], a.shape[-1] + b.shape[-1]))

        def by_head(x: Operation, n: int) -> Operation:
            each = {"weights": Weights(0, 0, m.heads), "in_use": m.heads}
            y = self._linear(layer, self._reshape(x, m.heads, rows, x.shape[-1]), n, **each)
            return self._reshape(y, rows, m.heads, n)

        if self._serves:
            token = joined(self._reshape(narrow, rows, 1, latent.rank), shared)
            cache = self._cached(token.shape[1:], token)
            if self._load.phase == "decode":
                y = self._attend(joined(by_head(q, latent.rank), turning), cache, width=latent.rank)
                return self._merged(by_head(y, latent.value_size))
        k, v = (self._heads(narrow, m.heads, size) for size in (m.head_size, latent.value_size))
        y = self._attend(joined(q, turning), joined(k, shared), v, width=latent.value_size)
        return self._merged(y)

    def _feed_forward(
        self, x: Operation, hidden: int, layer: str = "feed-forward", **each: Any
    ) -> Operation:
        gate = [self._linear(layer, x, hidden, activated=True, **each)]
        up = [self._linear(layer, x, hidden, **each)] if self._model.gated else []
        return self._linear(layer, self._add(Activate, layer, *gate, *up), x.shape[-1], **each)

    def _experts(self, x: Operation) -> Operation:
        """Each token picks its experts at random, and one that nobody picks is not read."""
        m, (tokens, width), ways = self._model, x.shape, self._split["expert"]
        chosen, held = m.experts_per_token, ceil_div(m.experts, ways)
        in_use = max(held * (1 - (1 - chosen / m.experts) ** (tokens * ways)), 1)
        shape = round(in_use), max(round(tokens * chosen / in_use), 1), width
        scores = self._linear("routing", x, m.experts)
        y = self._together("expert", Pattern.ALL_TO_ALL, self._add(Deal, "routing", x, shape=shape))
        in_use = shape[0] if self._sample else in_use
        each = {"weights": Weights(0, 0, held, expert=True), "in_use": in_use}
        y = self._feed_forward(y, m.expert_hidden, "experts", **each)
        y = self._together("expert", Pattern.ALL_TO_ALL, y)
        y = self._add(Mix, "routing", y, scores, shape=x.shape, chosen=chosen)
        if m.shared_hidden:
            y = self._add(Add, "feed-forward", self._feed_forward(x, m.shared_hidden), y)
        return y
