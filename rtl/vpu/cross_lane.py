"""The cross-lane unit."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.vector import GATHERING, TABLE_ENTRIES, Cross
from tpugen.rtl.common.logic import assign, chunks, delayed, rotate_up, select, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.types import View
from tpugen.rtl.vpu.steps import VpuShape

# From a step's entry until its vector is shown.
_SHOWN_AFTER = 2


class CrossLane(wiring.Component):
    """Does ``mode`` to ``vector``, two cycles later, with one rotator and a RAM in each lane.

    A tile lies diagonally over the RAMs, so that it can go in by rows and come out by columns. The
    same RAMs hold the lookup table. A read must not come in the cycle right after a write.

    Each of the ``pipes`` has such a unit, which keeps the columns that it will give. So what is to
    be kept is ``shown`` to :func:`exchange`, and comes back as ``seen``. ``row`` is the first
    pipe's, or else the table's entry. ``kept`` has a bit for each pipe whose words are written.

    With fewer lanes than ``size``, ``vector`` is one ``part`` of a row, and each RAM stands for
    several. A row that is to be rotated first ``gathers`` in registers.

    Ports:
        kept: A bit for each pipe whose words are written to the RAMs.
        mode: What to do with the vector.
        amount: How many lanes to rotate by, or which lane to broadcast.
        row: The first pipe's row of the tile, or else the table's entry.
        part: Which part of its row the vector is.
        gathers: Only keeps the vector, for a rotation that follows.
        vector: The operand.
        result: What becomes of it.
        shown: The vector as it is to be kept, for all pipes to see.
        seen: What this pipe is to keep of those that are shown.
    """

    kept: Signal
    mode: Signal
    amount: Signal
    row: Signal
    part: Signal
    gathers: Signal
    vector: Signal
    result: Signal
    shown: Signal
    seen: Signal

    def __init__(self, shape: VpuShape) -> None:
        self._lanes, self._pipes, self._part_bits = shape.lanes, shape.pipes, shape.part_bits
        controls = {"kept": In(shape.pipes), "mode": In(3), "amount": In(8), "row": In(8)}
        controls |= {"part": In(shape.part_bits), "gathers": In(1)}
        vectors = {"vector": In, "result": Out, "shown": Out, "seen": In}
        super().__init__(
            controls | {name: flow(32 * shape.lanes) for name, flow in vectors.items()}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits, pipes = exact_log2(self._lanes), self._pipes
        rams = [Ram(width=32, depth=TABLE_ENTRIES << self._part_bits) for _ in range(self._lanes)]
        kept = delayed(m, "kept", self.kept, reset=True)
        mode, amount, row, part, vector = (
            delayed(m, name, getattr(self, name))
            for name in ("mode", "amount", "row", "part", "vector")
        )
        if self._part_bits:
            vector = Mux(mode.matches(*GATHERING), self._gathered(m), vector)
        reads, writes = mode.matches(Cross.POP, Cross.LOOKUP), mode.matches(Cross.PUSH, Cross.FILL)
        source = wire(m, "source", Mux(reads, Cat(ram.read_data for ram in rams), vector))

        turn = Signal(bits)
        with m.Switch(mode):
            with m.Case(Cross.ROTATE, Cross.BROADCAST):
                m.d.comb += turn.eq(-amount)
            with m.Case(Cross.PUSH):
                m.d.comb += turn.eq(row)
            with m.Case(Cross.POP):
                m.d.comb += turn.eq(-row)
        turned = rotate_up(m, "turned", source, turn, 32)
        result = Mux(mode == Cross.BROADCAST, turned[:32].replicate(self._lanes), turned)
        m.d.comb += self.result.eq(delayed(m, "result", Mux(writes, 0, result)))
        m.d.comb += self.shown.eq(turned)

        for lane, (ram, word) in enumerate(zip(rams, chunks(self.vector, 32), strict=True)):
            m.submodules[f"lane{lane}"] = ram
            column = Cat((lane // pipes * pipes - row)[:bits], part)
            pushed = Cat(row[bits:][: self._part_bits], column)
            m.d.comb += assign(
                ram,
                read_enable=self.mode.matches(Cross.POP, Cross.LOOKUP),
                read_address=Cat(self.part, Mux(self.mode == Cross.POP, self.row, word[:8])),
                write_enable=kept[lane % pipes] & writes,
                write_address=Mux(mode == Cross.PUSH, pushed, Cat(part, row)),
                write_data=self.seen.word_select(lane, 32),
            )
        return m

    def _gathered(self, m: Module) -> Value:
        """A cycle late, each lane's word of the gathered row that the result has a use for."""
        bits, parts = exact_log2(self._lanes), []
        for part in range(1 << self._part_bits):
            with m.If(self.gathers & (self.part == part)):
                parts.append(chunks(delayed(m, f"gathered{part}", self.vector), 32))
        first = wire(m, "first", Mux(self.mode == Cross.ROTATE, self.part, 0) + self.amount[bits:])
        words = []
        for lane, choices in enumerate(zip(*parts, strict=True)):
            wanted = (first + (self.amount[:bits] > lane))[: self._part_bits]
            words.append(select(delayed(m, f"wanted{lane}", wanted), choices))
        return Cat(words)


def exchange(m: Module, shown: Sequence[Value], step: View) -> Sequence[Value]:
    """What each pipe's unit sees of those that are ``shown``. ``step`` is the one that enters now.

    Of a tile, pipe *p* sees the columns that are *p* modulo the pipes: each square of words is
    transposed, by wires alone. Of a table, all see the row whose turn it is.
    """
    if (pipes := len(shown)) == 1:
        return shown
    fills = delayed(m, "fills", step.bundle.cross == Cross.FILL, _SHOWN_AFTER)
    entry = wire(m, "entry", select(delayed(m, "turn", step.turn, _SHOWN_AFTER), shown))
    columns = list(zip(*(chunks(vector, 32) for vector in shown), strict=True))
    return [Mux(fills, entry, Cat(columns[number::pipes])) for number in range(pipes)]
