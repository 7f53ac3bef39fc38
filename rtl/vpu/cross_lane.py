"""The cross-lane unit."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.vector import TABLE_ENTRIES, Cross
from tpugen.rtl.common.logic import assign, chunks, delayed, rotate_up, wire
from tpugen.rtl.common.ram import Ram


class CrossLane(wiring.Component):
    """Does ``mode`` to ``vector``, two cycles later, with one rotator and a RAM in each lane.

    A tile lies diagonally over the RAMs, so that it can go in by rows and come out by columns. The
    same RAMs hold the lookup table. A read must not come in the cycle right after a write.
    """

    valid: Signal
    mode: Signal
    amount: Signal
    row: Signal
    vector: Signal
    result: Signal

    def __init__(self, *, size: int) -> None:
        self._size = size
        controls = {"valid": In(1), "mode": In(3), "amount": In(8), "row": In(8)}
        super().__init__(controls | {"vector": In(32 * size), "result": Out(32 * size)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = exact_log2(self._size)
        rams = [Ram(width=32, depth=TABLE_ENTRIES) for _ in range(self._size)]
        valid = delayed(m, "valid", self.valid, reset=True)
        mode, amount, row, vector = (
            delayed(m, name, getattr(self, name)) for name in ("mode", "amount", "row", "vector")
        )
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
        result = Mux(mode == Cross.BROADCAST, turned[:32].replicate(self._size), turned)
        m.d.comb += self.result.eq(delayed(m, "result", Mux(writes, 0, result)))

        for lane, (ram, word) in enumerate(zip(rams, chunks(self.vector, 32), strict=True)):
            m.submodules[f"lane{lane}"] = ram
            m.d.comb += assign(
                ram,
                read_enable=self.mode.matches(Cross.POP, Cross.LOOKUP),
                read_address=Mux(self.mode == Cross.POP, self.row, word[:8]),
                write_enable=valid & writes,
                write_address=Mux(mode == Cross.PUSH, (lane - row)[:bits], row),
                write_data=turned.word_select(lane, 32),
            )
        return m
