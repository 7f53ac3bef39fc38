"""One chip's share of a transformer's prefill, of a decoded token, and of a training step."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

from tpugen.analysis.parallelism import Parallelism
from tpugen.analysis.transformers.network import Load, Network, share_of
from tpugen.analysis.transformers.operations import Attend, Cache, Operation, Setting, Weights
from tpugen.analysis.transformers.samples import sample_of
from tpugen.analysis.transformers.steps import (
    ADAM_BYTES,
    GRADIENT_BYTES,
    Passes,
    sharers,
    steps_of,
    weight_bytes,
)
from tpugen.analysis.work import Collective, Phase, Step, Transfer
from tpugen.arch.errors import InputError
from tpugen.arch.formats import Format
from tpugen.arch.packed import Packed
from tpugen.arch.units import ceil_div
from tpugen.compiler.frontends.hub.shapes import Transformer

_KEPT_BYTES = 34  # for the backward pass, by token, width and layer (Korthikanti et al., 2022)
_MICROBATCHES = 4  # for each stage of a pipeline


@dataclass(frozen=True)
class Job:
    """``batch`` sequences of ``context`` tokens. ``format`` and ``packed`` are a setting's."""

    model: Transformer
    split: Parallelism
    format: Format
    packed: Packed | None
    batch: int
    context: int

    def __post_init__(self) -> None:
        m = self.model
        most = {"tensor": m.heads, "pipeline": m.layers + m.encoder_layers}
        for kind, count in (most | {"expert": m.experts if m.sparse_layers else 1}).items():
            if self.split[kind] > count:
                raise InputError(f"this model allows {kind} parallelism of at most {count}")
        if self.batch < (replicas := self.split.replicas):
            warnings.warn(
                f"a batch of {self.batch} leaves some of {replicas} replicas idle", stacklevel=1
            )

    def serving(self, name: str) -> Phase:
        held = self._weight_bytes + self._cache_bytes()
        return self._phase(name, *self._microbatches(Passes(), name), held)

    def training(self, recompute: bool) -> Phase:
        """To ``recompute``, it keeps only the input of each layer."""
        m, split = self.model, self.split
        sequences, passes = self._microbatches(Passes(True, recompute), "train")
        layers = ceil_div(m.layers + m.encoder_layers, split["pipeline"])
        kept = 2 * layers + _KEPT_BYTES if recompute else _KEPT_BYTES * layers
        kept *= sequences * self.context * m.width / split["tensor"]
        kept *= min(passes.microbatches, split["pipeline"])
        counts = [(times * prod(x[:3]), sharers(x)) for _, x, times in self._weights()]
        own = sum(count / prod(split[kind] for kind in kinds) for count, kinds in counts)
        state = sum(x for x, _ in counts) / split["fsdp"] * GRADIENT_BYTES + own * ADAM_BYTES
        phase = self._phase("train", sequences, passes, self._weight_bytes + state + kept)
        if split.slices == 1:
            return phase
        sent = 2 * own * GRADIENT_BYTES * (1 - 1 / split.slices)  # as a ring's all-reduce does
        crossing = Step("gradients between slices", Transfer(sent / split.dcn_gbps / 1e9))
        return phase._replace(steps=[*phase.steps, crossing])

    @property
    def _sequences(self) -> int:
        """On each chip."""
        return ceil_div(self.batch, self.split.replicas)

    @property
    def _setting(self) -> Setting:
        return Setting(self.split, self.format, self.packed)

    def _microbatches(self, passes: Passes, phase: str) -> tuple[int, Passes]:
        """With the sequences in each. A pipeline fills and drains for a batch, but in decoding each
        token follows the last, and so waits only for its own way round."""
        stages = self.split["pipeline"]
        most = stages * (1 if phase == "decode" or stages == 1 else _MICROBATCHES)
        count = ceil_div(self._sequences, each := ceil_div(self._sequences, most))
        turns = stages if phase == "decode" else count + stages - 1
        full = self.batch / (self.split.replicas * count * each)
        return each, passes._replace(microbatches=count, stretch=turns / count, full=full)

    def _operations(self, phase: str, sequences: int) -> list[Operation]:
        load = Load(phase, sequences, self.context)
        return Network(share_of(self.model, self.split), self.split, load).operations

    def _phase(self, name: str, sequences: int, passes: Passes, held: float) -> Phase:
        split, new = self.split, 1 if name == "decode" else self.context
        steps = steps_of(self._operations(name, sequences), self._setting, passes)
        if split["pipeline"] > 1:
            size, times = 2 * sequences * new * self.model.width, passes.microbatches
            hop = Collective("permute", size, split.group("pipeline"))
            steps += [Step("pipeline", hop, times * (1 + passes.trains), passes.stretch)]
        share, load = share_of(self.model, split), Load(name, sequences, self.context)
        sample = partial(sample_of, share, load, self._setting, passes)
        return Phase(name, steps, held, self.batch * new, sample, split.pod.chips * split.slices)

    def _weights(self) -> Iterator[tuple[Operation, Weights, float]]:
        """Each once, as training uses them all, with the times that a chip has it."""
        operations = self._operations("train", 1)
        return (
            (x, x.weights, x.place.times) for x in operations if x.weights and not x.weights.tied
        )

    @cached_property
    def _weight_bytes(self) -> float:
        m, matrices = self.model, self._weights()
        stored = sum(times * weight_bytes(x, self._setting) for x, _, times in matrices)
        positions = m.positions * m.width * (bool(m.layers) + bool(m.encoder_layers))
        return (stored + positions * self.format.element_bytes) / self.split["fsdp"]

    def _cache_bytes(self) -> float:
        operations, total = self._operations("decode", 1) if self.model.layers else [], 0.0
        for x in (x for x in operations if isinstance(x, Attend)):
            token = sum(prod(y.shape[2:]) for y in x.operands if isinstance(y, Cache))
            kept = sum(min(span, self.context) * share for span, share in x.spans)
            total += x.place.times * token * kept
        return total * self._sequences * self.format.element_bytes
