"""The row port, through which every engine reaches every memory.

1. A request names one row, and the bytes ``first`` to ``last`` in it.
2. Reads are answered in order. Bytes outside the request are undefined.
3. ``more`` promises that this request ends its row and that the next one starts the next row, so
   that an adapter can make bursts. A run must not stop half way.
4. ``done`` pulses for each write that sets ``notify``, once it and all earlier writes have landed.
5. Nothing orders a read after a write, or one port after another.

A row here is as wide as the port. With ``port_width``, that is a part of what programs call a row.
"""

from amaranth import Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.address_map import ADDRESS_BITS
from tpugen.rtl.common import parameters
from tpugen.rtl.common.logic import lanes_from, lanes_through
from tpugen.rtl.common.ports import Bus
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import Statements, Stream, View


def span_layout(row_bytes: int, address_bits: int = ADDRESS_BITS) -> data.StructLayout:
    """The bytes that a request touches. ``row`` counts from the start of the memory."""
    parameters.power_of_two("row_bytes", row_bytes, 4)
    return data.StructLayout(
        {
            "row": address_bits - exact_log2(row_bytes),
            "first": range(row_bytes),
            "last": range(row_bytes),
            "more": 1,
        }
    )


def copy_span(target: View, span: View) -> Statements:
    """Statements that set ``target`` to a ``span`` whose row may have fewer bits."""
    return [target[name].eq(span[name]) for name, _ in span.shape()]


def span_lanes(span: View, row_bytes: int) -> Value:
    """A bit for each byte of the row that ``span`` touches."""
    return lanes_from(span.first, row_bytes) & lanes_through(span.last, row_bytes)


def bytes_moved(requests: Stream, span: View) -> Value:
    """The bytes in this cycle's request, if one is handed over."""
    return Mux(fires(requests), span.last - span.first + 1, 0)


class ReadPort(wiring.PureInterface):
    """Reads rows of a memory.

    Ports:
        request: The bytes ``first`` to ``last`` of a ``row``. ``more`` promises the next row.
        answer: Each request's row, in order. ``error`` marks one that the memory failed to read.
    """

    request: Stream
    answer: Stream


class WritePort(wiring.PureInterface):
    """Writes rows of a memory.

    Ports:
        request: A row of ``data``, of which the bytes in ``span`` are written.
        done: Pulses for each write that has ``notify``, once it and all before it have landed.
        error: Pulses, in order, for a write that failed.
    """

    request: Stream
    done: Signal
    error: Signal


def read_port(row_bytes: int) -> Bus[ReadPort]:
    """As its user sees it."""
    answer = data.StructLayout({"data": 8 * row_bytes, "error": 1})
    requests, answers = stream.Signature(span_layout(row_bytes)), stream.Signature(answer)
    return Bus(ReadPort, {"request": Out(requests), "answer": In(answers)})


def write_layout(row_bytes: int) -> data.StructLayout:
    return data.StructLayout({"span": span_layout(row_bytes), "data": 8 * row_bytes, "notify": 1})


def write_port(row_bytes: int) -> Bus[WritePort]:
    """As its user sees it."""
    requests = stream.Signature(write_layout(row_bytes))
    return Bus(WritePort, {"request": Out(requests), "done": In(1), "error": In(1)})
