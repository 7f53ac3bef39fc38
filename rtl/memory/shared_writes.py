"""Lets several users share a write port."""

from collections.abc import Sequence

from amaranth import Module, Value
from amaranth.lib import data

from tpugen.rtl.common.arbiter import round_robin
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import View
from tpugen.rtl.memory.bursts import IN_FLIGHT
from tpugen.rtl.memory.port import WritePort

_RUN_BITS = 4  # no group of rows is longer, so cutting runs there costs no AXI burst


def share_writes(m: Module, name: str, users: Sequence[WritePort], port: WritePort) -> None:
    """The ``users`` take turns, for at most 16 rows. It adds no latency.

    ``port`` must take at least two cycles to report a write.
    """

    def goes_on(request: View) -> Value:
        return request.span.more & ~request.span.row[:_RUN_BITS].all()

    merged, turn = round_robin(m, name, [user.request for user in users], holds=goes_on)
    # Every turn ends with a report, which shows whose an error is.
    turns = add_fifo(
        m, f"{name}_turns", data.StructLayout({"user": len(turn), "notify": 1}), IN_FLIGHT
    )
    request, more = port.request, goes_on(merged.payload)
    m.d.comb += [
        *assign(request, valid=merged.valid & turns.tail.ready, payload=merged.payload),
        request.payload.span.more.eq(more),
        request.payload.notify.eq(~more),
        merged.ready.eq(request.ready & turns.tail.ready),
        turns.tail.valid.eq(fires(merged) & ~more),
        *assign(turns.tail.payload, user=turn, notify=merged.payload.notify),
        turns.head.ready.eq(port.done),
    ]
    oldest = turns.head.payload
    for index, user in enumerate(users):
        m.d.comb += user.done.eq(port.done & oldest.notify & (oldest.user == index))
        m.d.comb += user.error.eq(port.error & (oldest.user == index))
