"""VMEM, the banked scratchpad."""

from collections.abc import Sequence

from amaranth import Const, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In
from amaranth.utils import ceil_log2, exact_log2

from tpugen.rtl.common import parameters
from tpugen.rtl.common.fifo import answer_queue
from tpugen.rtl.common.logic import any_of, assign, chunks, delayed, select, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import buffered, handshake, new_stream
from tpugen.rtl.common.types import Stream, ValueLike, View
from tpugen.rtl.memory.port import ReadPort, WritePort, read_port, span_lanes, write_port


class Vmem(wiring.Component):
    """``rows`` rows in ``banks`` banks, each of which reads one row and writes one per cycle.

    When ports meet in a bank, the lowest-numbered one goes first, so port 0 never waits. An
    unhindered read is answered after four cycles, and a write is ``done`` after two. A row's bank
    is its number plus the digits of its upper bits. So strides that are powers of two spread over
    the banks, and two streams of consecutive rows soon stop meeting. The caller checks addresses.

    Ports:
        reads: A port for each of the ``readers``, the most urgent first.
        writes: A port for each of the ``writers``, the most urgent first.
    """

    reads: Sequence[ReadPort]
    writes: Sequence[WritePort]

    def __init__(
        self, *, row_bytes: int, rows: int, banks: int, readers: int, writers: int
    ) -> None:
        parameters.power_of_two("banks", banks)
        parameters.multiple("rows", rows, "banks", banks)
        parameters.count("readers", readers)
        parameters.count("writers", writers)
        self._row_bytes, self._rows, self._banks = row_bytes, rows, banks
        super().__init__(
            {
                "reads": In(read_port(row_bytes)).array(readers),
                "writes": In(write_port(row_bytes)).array(writers),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rams = [
            Ram(width=8 * self._row_bytes, lanes=self._row_bytes, depth=self._rows // self._banks)
            for _ in range(self._banks)
        ]
        for bank, ram in enumerate(rams):
            m.submodules[f"bank{bank}"] = ram
        self._read(m, rams)
        self._write(m, rams)
        return m

    def _take(self, m: Module, name: str, requests: Stream, row: Value) -> tuple[Stream, Value]:
        """The requests a cycle later, each as an ``item``, and the bank of the one on offer."""
        layout = data.StructLayout({"item": requests.payload.shape(), "bank": range(self._banks)})
        located = new_stream(f"{name}_located", layout)
        m.d.comb += handshake(requests, located)
        m.d.comb += assign(located.payload, item=requests.payload, bank=self._bank(m, name, row))
        taken = buffered(m, name, located)
        return taken, taken.payload.bank if self._banks > 1 else Const(0)

    def _bank(self, m: Module, name: str, row: Value) -> Value:
        if self._banks == 1:
            return Const(0)
        bits = exact_log2(self._banks)
        digits = chunks(row[bits + 1 : max(ceil_log2(self._rows), bits + 1)], bits)
        return wire(m, f"{name}_bank", sum(digits, start=row[:bits])[:bits])

    def _read(self, m: Module, rams: list[Ram]) -> None:
        claims: list[tuple[Value, Value, Value]] = []
        for index, port in enumerate(self.reads):
            name = f"read{index}"
            request, bank = self._take(m, name, port.request, port.request.payload.row)
            granted = wire(m, f"{name}_granted", request.valid & request.ready)
            answers, room = answer_queue(m, f"{name}_answers", port.answer, asked=granted)
            beaten = any_of(wants & (other == bank) for wants, other, _ in claims)
            claims.append((request.valid & room, bank, request.payload.item.row))
            row = select(delayed(m, f"{name}_bank", bank), [ram.read_data for ram in rams])
            m.d.comb += [
                request.ready.eq(room & ~beaten),
                answers.valid.eq(delayed(m, f"{name}_granted", granted, reset=True)),
                answers.payload.data.eq(row),
            ]
        for index, ram in enumerate(rams):
            hits = [(wants & (bank == index), row) for wants, bank, row in claims]
            m.d.comb += ram.read_enable.eq(any_of(hit for hit, _ in hits))
            m.d.comb += ram.read_address.eq(_first(hits) >> exact_log2(self._banks))

    def _write(self, m: Module, rams: list[Ram]) -> None:
        claims: list[tuple[Value, Value, View, Value]] = []
        for index, port in enumerate(self.writes):
            name = f"write{index}"
            request, bank = self._take(m, name, port.request, port.request.payload.span.row)
            item = request.payload.item
            beaten = any_of(wants & (other == bank) for wants, other, _, _ in claims)
            lanes = wire(m, f"{name}_lanes", span_lanes(item.span, self._row_bytes))
            claims.append((request.valid, bank, item, lanes))
            m.d.comb += request.ready.eq(~beaten)
            m.d.sync += port.done.eq(request.valid & request.ready & item.notify)
        for index, ram in enumerate(rams):
            hits = [(wants & (bank == index), item, lanes) for wants, bank, item, lanes in claims]
            row = _first([(hit, item.span.row) for hit, item, _ in hits])
            m.d.comb += assign(
                ram,
                write_enable=_first([*((hit, lanes) for hit, _, lanes in hits), (1, Const(0))]),
                write_address=row >> exact_log2(self._banks),
                write_data=_first([(hit, item.data) for hit, item, _ in hits]),
            )


def _first(options: Sequence[tuple[ValueLike, Value]]) -> Value:
    """The value of the first option whose condition holds, or else of the last."""
    value = options[-1][1]
    for condition, earlier in reversed(options[:-1]):
        value = Mux(condition, earlier, value)
    return value
