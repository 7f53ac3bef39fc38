"""Cuts a chip's share of a transformer down until its program can be replayed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from tpugen.analysis.graphs import program_of
from tpugen.analysis.roofline import Roofline
from tpugen.analysis.totals import add_up, total_of
from tpugen.analysis.transformers.graphs import import_network
from tpugen.analysis.transformers.network import Load, Network
from tpugen.analysis.transformers.operations import Operation, Setting
from tpugen.analysis.transformers.steps import Passes, steps_of
from tpugen.analysis.work import Sample, Step
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.formats import FP8
from tpugen.arch.timing import hbm_bytes_per_cycle
from tpugen.arch.units import ceil_div, round_up
from tpugen.compiler.frontends.hub.shapes import Transformer
from tpugen.compiler.pipeline import schedule_graph

# Cycles, for each cell of the array's side. The first is replayed in a second or two.
_SHORT, _LONG = 20_000, 150_000
# A collective has some commands for each chip, which would swamp the work on matrices cut down.
_LONGEST_RING = 4
_CONTEXT = 16  # times the array's side. Any shorter, and scores that would spill stay in VMEM.
_Cut = tuple[Transformer, Load]
_Rule = Callable[[Transformer, Load], _Cut]


def _rules(chip: Chip, least: int) -> list[_Rule]:
    """Each halves something that would still be ``least`` times as large as the array or more."""

    def half(extent: int, unit: int) -> int:
        return round_up(extent // 2, chip.size) if extent >= 2 * least * unit else extent

    def matrices(m: Transformer, load: Load) -> _Cut:
        names = "vocabulary", "hidden", "encoder_hidden", "expert_hidden", "shared_hidden"
        return replace(m, **{x: half(getattr(m, x), chip.columns) for x in names}), load

    def heads(m: Transformer, load: Load) -> _Cut:
        if m.heads < 2 or m.heads * m.head_size < least * chip.columns:
            return m, load
        keys = ceil_div(m.kv_heads, 2)
        return replace(m, heads=max(m.heads // 2 // keys, 1) * keys, kv_heads=keys), load

    def width(m: Transformer, load: Load) -> _Cut:
        inner, outer = (half(x, chip.columns) for x in (m.width, m.embedding_width))
        return replace(m, width=inner, embedding_width=outer), load

    def experts(m: Transformer, load: Load) -> _Cut:
        count, chosen = ceil_div(m.experts, 2), ceil_div(m.experts_per_token, 2)
        return (replace(m, experts=count, experts_per_token=chosen) if count > 3 else m), load

    def tokens(m: Transformer, load: Load) -> _Cut:
        rows = load.sequences * (1 if load.phase == "decode" else load.context)
        if load.sequences > 1 and (rows >= 2 * least * chip.size or least == 1):
            return m, load._replace(sequences=load.sequences // 2)
        cuts = least == 1 or load.context >= 2 * _CONTEXT * chip.size
        return m, load._replace(context=half(load.context, chip.size)) if cuts else load

    return [tokens, matrices, heads, experts, width]


def _cuts(cut: _Cut, rules: list[_Rule]) -> Iterator[_Cut]:
    """By each rule in turn, until none has more to do."""
    idle = 0
    for rule in cycle(rules):
        idle = 0 if (smaller := rule(*cut)) != cut else idle + 1
        if idle == len(rules):
            return
        if not idle:
            yield (cut := smaller)


def _effort(chip: Chip, steps: Sequence[Step]) -> float:
    """Their cycles by a roofline. The links' count for more, as their commands are short."""
    peaks = {format: 2 * chip.peak_macs(format) for format in chip.rates}
    ports = hbm_bytes_per_cycle(chip, throttle=False)
    roofline = Roofline("", "", peaks, ports, chip.hbm, chip.link_width / 4)
    return total_of(add_up(roofline.work, steps))["cycles"]


def sample_of(
    model: Transformer, load: Load, setting: Setting, passes: Passes, chip: Chip
) -> Sample:
    """Narrow matrices take longer for their size, so they are the last resort."""
    if not chip.has_floats:
        raise InputError(f"{chip.name} has no floats, and a config does not say how to quantise")
    split, passes = setting.split, passes._replace(microbatches=1, stretch=1)
    split = split.smaller(("fsdp", "data", "pipeline"), _LONGEST_RING)
    setting = setting._replace(split=split)
    if load.phase == "decode" and model.windowed_layers == model.layers:
        load = load._replace(context=min(load.context, model.window))

    def network(m: Transformer, own: Load) -> tuple[list[Operation], Setting, Passes]:
        share = own.sequences / load.sequences
        share *= 1 if load.phase == "decode" else own.context / load.context
        operations = Network(m, split, own, sample=True).operations
        return operations, setting, passes._replace(share=share)

    cut = model, load
    for most, least in ((_SHORT, 8), (_LONG, 4), (_LONG, 2), (_LONG, 1)):
        smaller = _cuts(cut, _rules(chip, least))
        while _effort(chip, steps_of(*network(*cut))) > most * chip.size:
            if cut == (cut := next(smaller, cut)):
                break
    imported = import_network(*(chosen := network(*cut)))
    options = {"dtype": "fp8_e4m3" if setting.format is FP8 else None, "topology": split.pod}
    schedule = schedule_graph(chip, lambda exact: imported, **options)
    return Sample(program_of(chip, schedule), schedule.topology, steps_of(*chosen))
