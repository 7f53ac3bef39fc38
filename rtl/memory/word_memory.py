"""IMEM and SMEM: rows for the DMA, words for the scalar unit."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.rtl.common import parameters
from tpugen.rtl.common.fifo import answer_queue
from tpugen.rtl.common.logic import assign, chunks, delayed, select, wire
from tpugen.rtl.common.ports import Bus
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import buffered, fires
from tpugen.rtl.memory.port import ReadPort, WritePort, read_port, span_lanes, write_port


class WordPort(wiring.PureInterface):
    """Reads and writes 32-bit words, and never stalls.

    Ports:
        address: The word's address in bytes.
        read: Reads the word.
        read_data: That word, in the next cycle.
        write: A bit for each of its bytes that is written.
        write_data: What those become.
    """

    address: Signal
    read: Signal
    read_data: Signal
    write: Signal
    write_data: Signal


def word_port() -> Bus[WordPort]:
    """As its user sees it."""
    return Bus(
        WordPort,
        {
            "address": Out(32),
            "read": Out(1),
            "read_data": In(32),
            "write": Out(4),
            "write_data": Out(32),
        },
    )


class WordMemory(wiring.Component):
    """One RAM of ``capacity`` bytes, in which the ``word`` port goes before the row ports.

    Without ``readable`` there is no row read port, and ``read_data`` holds until the next read.
    Addresses wrap, so the caller checks them.

    Ports:
        word: Reads and writes 32-bit words, and never waits.
        write: Writes rows.
        read: Reads rows.
    """

    word: WordPort
    write: WritePort
    read: ReadPort

    def __init__(self, *, row_bytes: int, capacity: int, readable: bool) -> None:
        parameters.power_of_two("row_bytes", row_bytes, 4)
        parameters.power_of_two("capacity", capacity, row_bytes)
        self._row_bytes, self._rows, self._readable = row_bytes, capacity // row_bytes, readable
        members = {"word": In(word_port()), "write": In(write_port(row_bytes))}
        super().__init__(members | ({"read": In(read_port(row_bytes))} if readable else {}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word, row_bytes = self.word, self._row_bytes
        m.submodules.ram = ram = Ram(width=8 * row_bytes, lanes=row_bytes, depth=self._rows)
        row, index = word.address[exact_log2(row_bytes) :], word.address[2 : exact_log2(row_bytes)]

        with m.If(word.read):
            read_index = delayed(m, "index", index)
        m.d.comb += word.read_data.eq(select(read_index, chunks(ram.read_data, 32)))
        m.d.comb += assign(ram, read_enable=word.read, read_address=row)
        if self._readable:
            request = buffered(m, "row_read", self.read.request)
            granted = wire(m, "granted", fires(request))
            answers, room = answer_queue(m, "answers", self.read.answer, asked=granted)
            m.d.comb += [
                request.ready.eq(room & ~word.read),
                answers.valid.eq(delayed(m, "granted", granted, reset=True)),
                answers.payload.data.eq(ram.read_data),
            ]
            with m.If(granted):
                m.d.comb += assign(ram, read_enable=1, read_address=request.payload.row)

        request = buffered(m, "row_write", self.write.request)
        item = request.payload
        m.d.comb += request.ready.eq(~word.write.any())
        m.d.sync += self.write.done.eq(fires(request) & item.notify)
        with m.If(word.write.any()):
            m.d.comb += assign(
                ram,
                write_enable=word.write << (index << 2),
                write_address=row,
                write_data=word.write_data.replicate(row_bytes // 4),
            )
        with m.Else():
            m.d.comb += assign(
                ram,
                write_enable=Mux(request.valid, span_lanes(item.span, row_bytes), 0),
                write_address=item.span.row,
                write_data=item.data,
            )
        return m
