"""The coverage plan, which comes from the declarations, and what counts towards it."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from tpugen.arch.chip import Chip
from tpugen.arch.commands import COMMANDS, Operand, Queue
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.ici import link_name
from tpugen.arch.isa import INSTRUCTIONS
from tpugen.arch.packed import PACKED_TYPES
from tpugen.arch.registers import LINK_COUNTERS
from tpugen.arch.sparse import ADAGRAD, BF16_TABLE, PARTITIONED, Combiner
from tpugen.arch.vector import ALUS, BUNDLE_BYTES, Cross, Op, Packing, decode_bundle, legal_ops
from tpugen.arch.widths import vector_ops, vector_pipes
from tpugen.runtime.timeline import Timeline, Track
from tpugen.testbench.programs.commands import Draft
from tpugen.testbench.programs.trials import Outcome

Bin = tuple[str, str]
_SPARSE_OPTIONS = {"bf16 table": BF16_TABLE, "Adagrad": ADAGRAD, "partitioned": PARTITIONED}


def _engines(chip: Chip) -> list[str]:
    return [queue.name.lower() for queue in chip.queues if queue is not Queue.SIGNAL]


class FunctionalCoverage:
    """``bins`` counts by group and name, for a chip that has every kind of block.

    Instructions, their variants and bundles count once the RTL has ended as the model that ran
    them. All else is read from the RTL's event ports and registers.
    """

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        alus = [(n, op) for n in range(ALUS) for op in legal_ops(n, vector_ops(chip))]
        plan = {
            "instructions": list(INSTRUCTIONS),
            "vector operations": [f"ALU {n} {op.name}" for n, op in alus],
            "cross-lane operations": [cross.name for cross in Cross],
            "vector loads and stores": [
                f"{x} {p.name}" for x in ("load", "store") for p in Packing
            ],
            "vector pipes at work": [str(n + 1) for n in range(vector_pipes(chip))],
            "matmul formats": [format.name for format in chip.rates],
            "matmul types": [
                *(
                    f"{a.name} {w.name}"
                    for a in chip.dtypes
                    for w in chip.dtypes
                    if a.format is w.format
                ),
                *PACKED_TYPES,
            ],
            "teams of MXUs": [
                f"{x} {y}" for x in ("matmul", "drain") for y in ("plain", "split", "batch")
            ],
            "sparse commands": [
                *(f"{x} {y.name}" for x in ("embed", "embed.update") for y in Combiner),
                *_SPARSE_OPTIONS,
            ],
            "copies": [
                f"{command.name} {source} {to.name}"
                for command in COMMANDS.values()
                for source in [x.name for x in command.sources] or ["zeros"]
                for to in command.destinations
            ],
            "engines busy together": [" and ".join(x) for x in combinations(_engines(chip), 2)],
            "stall causes": [stall.name for stall in Stall if stall],
            "link events": [
                f"{link_name(n)} {x}" for n in range(chip.links) for x in LINK_COUNTERS
            ],
            "fault causes": [cause.name for cause in Cause if cause],
            "faulting units": [unit.name for unit in Unit],
        }
        self.bins = Counter({(group, name): 0 for group, names in plan.items() for name in names})

    @property
    def is_complete(self) -> bool:
        return all(self.bins.values())

    def add_fault(self, cause: Cause, unit: Unit) -> None:
        self.bins.update([("fault causes", cause.name), ("faulting units", unit.name)])
        self.bins["instructions", "ebreak"] += cause is Cause.BREAKPOINT

    def add_trial(self, outcome: Outcome) -> None:
        for core in (core for chip in outcome.model.backends for core in chip.cores):
            self.bins.update({("instructions", x): n for x, n in core.scalar.executed.items()})
        self.bins.update(_bundles(outcome.trial.case.routines))
        self.bins.update(x for draft in outcome.trial.case.drafts for x in self._variants(draft))
        for format in self._chip.rates:
            self.bins["matmul formats", format.name] += outcome.stats.counters[
                f"macs_{format.name}"
            ]
        for number, counts in enumerate(outcome.stats.link_counters):
            link = link_name(number % self._chip.links)
            self.bins.update({("link events", f"{link} {x}"): n for x, n in counts.items()})
        for timeline in outcome.rtl.timelines:
            self.bins.update(self._overlaps(timeline))
            for stalls in timeline.stalls.values():
                self.bins.update({("stall causes", x.name): n for x, n in stalls.items()})

    def _variants(self, draft: Draft) -> Iterator[Bin]:
        name, queue = draft.command.name, draft.command.queue
        numbers = {x: value for x, value in draft.operands.items() if isinstance(value, int)}
        if queue is Queue.MATMUL:
            yield "matmul types", " ".join(draft.dtypes)
        if queue in (Queue.MATMUL, Queue.DRAIN):
            teams = "split" if numbers.get(Operand.SPLIT) else "plain"
            teams = "batch" if numbers.get(Operand.BATCH, 1) > 1 else teams
            yield "teams of MXUs", f"{queue.name.lower()} {teams}"
        elif queue is Queue.VECTOR:
            yield "vector pipes at work", str(min(numbers[Operand.M], vector_pipes(self._chip)))
        elif queue is Queue.SPARSE and name != "embed.pin":
            options = numbers[Operand.SCALAR1]
            yield "sparse commands", f"{name} {Combiner(options % BF16_TABLE).name}"
            yield from (
                ("sparse commands", x) for x, bit in _SPARSE_OPTIONS.items() if options & bit
            )
        elif draft.command.destinations:
            spaces = {use.writes: use.space.name for use in draft.uses}
            yield "copies", f"{name} {spaces.get(False, 'zeros')} {spaces[True]}"

    def _overlaps(self, timeline: Timeline) -> Iterator[Bin]:
        for pair in combinations(_engines(self._chip), 2):
            a, b = (timeline.spans[Track("core 0", name)] for name in pair)
            if ((a[:, :1] < b[:, 1]) & (b[:, 0] < a[:, 1:2])).any():
                yield "engines busy together", " and ".join(pair)


def _bundles(code: bytes) -> Iterator[Bin]:
    for start in range(0, len(code), BUNDLE_BYTES):
        bundle = decode_bundle(code[start : start + BUNDLE_BYTES])
        for n, alu in enumerate((bundle.alu0, bundle.alu1)):
            if alu.writes or (bundle.store.packing and bundle.stored_alu == n):
                yield "vector operations", f"ALU {n} {Op(alu.op).name}"
        yield "cross-lane operations", Cross(bundle.cross).name
        for way, slot in (("load", bundle.load0), ("load", bundle.load1), ("store", bundle.store)):
            yield "vector loads and stores", f"{way} {Packing(slot.packing).name}"
