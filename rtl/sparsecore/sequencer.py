"""A SparseCore's sequencer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.sparse import SparseShape
from tpugen.rtl.common.logic import assign, delayed
from tpugen.rtl.common.streams import pipe
from tpugen.rtl.common.types import Stream
from tpugen.rtl.memory.port import ReadPort, read_port
from tpugen.rtl.sparsecore.layouts import Job, Kind, Token, Trouble, Verb, vector_layout
from tpugen.rtl.sparsecore.partitioner import Partitioner, Task
from tpugen.rtl.sparsecore.scanner import Scanner


class Sequencer(wiring.Component):
    """Turns the ``job``, at ``start``, into the ``tokens`` of SparseCore ``index``.

    A lookup is one pass over the ids. An update first makes a pass that only checks them, so that a
    bad one changes nothing. It then makes passes until no tile has put an id off, which the tiles
    report through ``swept`` and ``again``, a bit each. A pin just counts.

    If an update has partitions, the checking pass counts for the :class:`Partitioner`, and the next
    deals the ids out. Each partition in turn then has passes of its own.

    Ports:
        job: The command that is running.
        index: The number of this SparseCore.
        start: Begins the job.
        reads: Reads the offsets, the ids, the weights and any records from HBM.
        tokens: Ids for the tiles, and the marks between bags and passes.
        swept: Pulses for each tile, as that begins a sweep.
        again: With ``swept``, whether that tile has put an id off.
        writes: The partitioner's records for HBM.
        landed: Every write so far is in HBM.
        trouble: What has stopped it, if anything.
    """

    job: Job
    index: Signal
    start: Signal
    reads: Sequence[ReadPort]
    tokens: Stream
    swept: Signal
    again: Signal
    writes: Stream
    landed: Signal
    trouble: Trouble

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "job": In(Job),
                "index": In(3),
                "start": In(1),
                "reads": Out(read_port(shape.row_bytes)).array(3 + bool(shape.partitions)),
                "tokens": Out(stream.Signature(Token)),
                "swept": In(shape.tiles),
                "again": In(shape.tiles),
                "writes": Out(stream.Signature(vector_layout(shape))),
                "landed": In(1),
                "trouble": Out(Trouble),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        job, tokens = self.job, self.tokens
        m.submodules.scanner = scanner = Scanner(self._shape)
        for inner, outer in zip(scanner.reads, self.reads, strict=False):
            connect(m, inner, flipped(outer))
        scan = Signal()
        again = Signal()
        swept = Signal.like(self.swept)
        row = Signal(32)
        m.d.comb += assign(scanner, job=job, index=self.index)
        m.d.comb += scanner.start.eq(delayed(m, "scan", scan, reset=True))
        m.d.comb += self.trouble.eq(scanner.trouble)
        m.d.sync += [
            swept.eq(swept | self.swept),
            again.eq(again | (self.swept & self.again).any()),
        ]

        partitioner = self._add_partitioner(m) if self._shape.partitions else None

        def announce(kind: Kind) -> AbstractContextManager[None]:
            m.d.comb += [tokens.valid.eq(1), tokens.payload.kind.eq(kind)]
            return m.If(tokens.ready)

        with m.FSM():
            with m.State("idle"), m.If(self.start):
                m.d.sync += row.eq(self.index)
                m.d.comb += scan.eq(job.verb == Verb.LOOKUP)
                with m.If(job.verb == Verb.PIN):
                    m.next = "pin"
                with m.Elif(job.verb == Verb.LOOKUP):
                    m.next = "scan"
                if partitioner:
                    with m.Elif(job.pinned_at.any()):
                        m.next = "zero"
                with m.Else():
                    m.next = "clear"
            with m.State("pin"):
                m.d.comb += tokens.payload.id.eq(row)
                with m.If(row >= job.pinned):
                    m.next = "end"
                with m.Else(), announce(Kind.ID):
                    m.d.sync += row.eq(row + self._shape.cores)
            with m.State("clear"), announce(Kind.CLEAR):
                m.d.comb += scan.eq(1)
                m.next = "check"
            with m.State("check"):
                m.d.comb += [scanner.checking.eq(1), scan.eq(scanner.done)]
                with m.If(scanner.done):
                    m.next = "scan"
            with m.State("scan"):
                m.d.comb += pipe(scanner.tokens, tokens)
                with m.If(scanner.done & (job.verb == Verb.LOOKUP)):
                    m.next = "end"
                with m.Elif(scanner.done):
                    m.d.sync += [swept.eq(0), again.eq(0)]
                    m.next = "sweep"
            with m.State("sweep"), announce(Kind.SWEEP):
                m.next = "hear"
            with m.State("hear"), m.If(swept.all()):
                m.d.comb += scan.eq(again)
                with m.If(again):
                    m.next = "scan"
                with m.Else():
                    m.next = "end"
            with m.State("end"), announce(Kind.END):
                m.next = "idle"
            if partitioner:
                self._partition(m, partitioner, scanner, scan, announce, swept=swept, again=again)
        return m

    def _add_partitioner(self, m: Module) -> Partitioner:
        m.submodules.partitioner = unit = Partitioner(self._shape)
        connect(m, unit.read, flipped(self.reads[-1]))
        m.d.comb += [*assign(unit, job=self.job, index=self.index), *pipe(unit.writes, self.writes)]
        with m.If(unit.cause.any()):
            m.d.comb += self.trouble.cause.eq(unit.cause)
        return unit

    def _partition(
        self,
        m: Module,
        unit: Partitioner,
        scanner: Scanner,
        scan: Signal,
        announce: Callable[[Kind], AbstractContextManager[None]],
        *,
        swept: Signal,
        again: Signal,
    ) -> None:
        """The states of an update that has partitions."""
        begun = Signal()
        scanned = Signal()

        @contextmanager
        def doing(task: Task) -> Iterator[None]:
            """A state, which starts the task or its scan. The block runs once that is over."""
            scans = task in (Task.COUNT, Task.DEAL)
            with m.State(task.name.lower()):
                m.d.comb += [unit.task.eq(task), (scan if scans else unit.start).eq(~begun)]
                m.d.sync += begun.eq(1)
                if scans:
                    m.d.comb += pipe(scanner.tokens, unit.ids)
                    m.d.sync += scanned.eq(begun & (scanned | scanner.done))
                elif task is Task.REPLAY:
                    m.d.comb += pipe(unit.tokens, self.tokens)
                with m.If(begun & unit.idle & (scanned | (not scans))):
                    m.d.sync += begun.eq(0)
                    yield

        for task, following in pairwise([Task.ZERO, Task.COUNT, Task.SUM, Task.DEAL]):
            with doing(task):
                m.next = following.name.lower()
        with doing(Task.DEAL):
            m.next = "land"
        with m.State("land"), m.If(self.landed):
            m.next = "open"
        with doing(Task.OPEN):
            with m.If(unit.exhausted):
                m.next = "end"
            with m.Else():
                m.next = "clear part"
        with m.State("clear part"), announce(Kind.CLEAR):
            m.next = "replay"
        with doing(Task.REPLAY):
            m.d.sync += [swept.eq(0), again.eq(0)]
            m.next = "sweep part"
        with m.State("sweep part"), announce(Kind.SWEEP):
            m.next = "hear part"
        with m.State("hear part"), m.If(swept.all()):
            with m.If(again):
                m.next = "replay"
            with m.Else():
                m.next = "open"
