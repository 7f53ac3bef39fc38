"""Between a lane's 32 bits and the narrower elements of a VMEM row."""

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.utils import exact_log2

from tpugen.arch.vector import Packing
from tpugen.rtl.common.logic import chunks, lanes_through, select, wire
from tpugen.rtl.common.types import View


def unpack(
    m: Module, name: str, row: Value, offset: Value, transfer: View, last_lane: Value
) -> Value:
    """The vector at ``offset`` in its ``row``. Lanes past ``last_lane`` are zero."""
    size = len(row) // 32
    quarter = offset[exact_log2(size) :]
    narrow = wire(m, f"{name}_bytes", select(quarter, chunks(row, 8 * size)))
    halves = wire(m, f"{name}_halves", select(quarter[1], chunks(row, 16 * size)))
    is_signed = wire(m, f"{name}_signed", transfer.packing == Packing.SIGNED_BYTE)
    widened = Cat(Cat(byte, (byte[7] & is_signed).replicate(24)) for byte in chunks(narrow, 8))
    raised = Cat(Cat(Const(0, 16), half) for half in chunks(halves, 16))
    vector = wire(m, f"{name}_vector", _by_packing(transfer, widened, raised, row))
    live = wire(m, f"{name}_live", lanes_through(last_lane, size))
    masked = vector & Cat(live[lane].replicate(32) for lane in range(size))
    return Mux(transfer.single, vector[:32].replicate(size), masked)


def pack(vector: Value, transfer: View) -> Value:
    """A row with the vector's elements in every place in which they could start. Bits are cut."""
    words = chunks(vector, 32)
    narrow, halves = Cat(word[:8] for word in words), Cat(word[16:] for word in words)
    return _by_packing(transfer, narrow.replicate(4), halves.replicate(2), vector)


def last_byte(transfer: View, last_lane: Value) -> Value:
    """The last byte that a transfer touches, counted from its first."""
    lane = Mux(transfer.single, 0, last_lane)
    return _by_packing(transfer, lane, Cat(1, lane), Cat(1, 1, lane))


def _by_packing(transfer: View, byte: Value, half: Value, word: Value) -> Value:
    return Mux(
        transfer.packing == Packing.WORD,
        word,
        Mux(transfer.packing == Packing.HIGH_HALF, half, byte),
    )
