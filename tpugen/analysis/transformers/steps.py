"""The steps that a network's operations come to, with those that its weights need."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple

from tpugen.analysis.transformers.operations import Embed, Operation, Setting, Weights
from tpugen.analysis.work import ASIDE, Collective, Item, Matmul, Step, Stream

GRADIENT_BYTES, ADAM_BYTES = 2, 12  # for each weight: bf16, and then two moments and fp32 itself
_ADAM_STEPS = 14  # of the vector unit, for each vector
GATHERS, GRADIENTS, OPTIMISER = "weights gathered", "gradients reduced", "optimiser"
AGAIN, BACKWARD = ", again", ", backward"


class Passes(NamedTuple):
    """A step has so many ``microbatches``, and lasts ``stretch`` times as long as they do.

    Those of the mean chip are so ``full``. Only a ``share`` of each matrix is gathered, reduced and
    updated: a sample with fewer tokens has as much less of that, so that it hides as much of it.
    """

    trains: bool = False
    recomputes: bool = False
    microbatches: int = 1
    stretch: float = 1
    full: float = 1
    share: float = 1


def layer_of(x: Operation, layer: str = "", suffix: str = "") -> str:
    return f"{layer or x.place.layer}{suffix}{ASIDE}{x.place.block}"


def is_repeated(x: Operation) -> bool:
    """Whether it is part of a layer, and so may be made again for the backward pass."""
    return x.place.block.split()[-1] not in ("embedding", "head")


def sharers(weights: Weights) -> list[str]:
    """The kinds of parallelism whose chips have the same weights, and split their updates."""
    return ["fsdp", *["expert"] * (not weights.expert), "data"]


def weight_bytes(x: Operation, setting: Setting) -> int:
    """A table is not packed."""
    assert x.weights
    packed = None if isinstance(x, Embed) else setting.packed
    return x.weights.held * Matmul(1, *x.weights[:2], setting.format, packed=packed).weight_bytes


def steps_of(operations: Sequence[Operation], setting: Setting, passes: Passes) -> list[Step]:
    forward, backward, updates = list[Step](), list[Step](), list[Step]()
    for x in operations:
        times, own = x.place.times * passes.microbatches, list(x.items(setting))
        again = passes.recomputes and is_repeated(x)
        parts = [(forward, layer_of(x), own)]
        if passes.trains:
            parts += [(backward, layer_of(x, suffix=AGAIN), own * again)]
            parts += [(backward, layer_of(x, suffix=BACKWARD), list(x.gradient_items(setting)))]
            updates += [
                Step(layer_of(x, name), y, x.place.times)
                for name, y in _update(x, setting, passes.share)
            ]
        if x.weights and (ways := setting.split["fsdp"]) > 1:
            size = ceil(weight_bytes(x, setting) * passes.share / ways)
            gather = Collective("all_gather", size, setting.split.group("fsdp"))
            count = 1 + (passes.trains and not isinstance(x, Embed))
            parts += [(forward, layer_of(x, GATHERS), [(gather, count)])]
        # What lies outside the layers is on just one stage of a pipeline.
        stretch, stages = (passes.stretch, 1) if is_repeated(x) else (1, setting.split["pipeline"])
        for steps, layer, items in parts:
            steps += [Step(layer, y, times * n, stretch, passes.full / stages) for y, n in items]
    return [*forward, *backward, *updates]


def _update(x: Operation, setting: Setting, share: float) -> Iterator[tuple[str, Item]]:
    if not x.weights or x.weights.tied:
        return
    count, split = share * prod(x.weights[:3]), setting.split
    for kind in (kind for kind in sharers(x.weights) if split[kind] > 1):
        size, group = GRADIENT_BYTES * count, split.group(kind)
        yield GRADIENTS, Collective("reduce_scatter", ceil(size), group)
        if kind != "fsdp":  # whose weights stay apart
            yield GRADIENTS, Collective("all_gather", ceil(size / split[kind]), group)
        count /= split[kind]
    moved = count * (GRADIENT_BYTES + ADAM_BYTES)
    yield OPTIMISER, Stream.flat(count, _ADAM_STEPS, moved, moved)
