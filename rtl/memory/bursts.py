"""From row requests to AXI bursts; the read side and the write side both use this.

Consecutive rows of a run form a *group*, which stays within an aligned block of at most 16 rows
and one page. Whole groups go to the AXI masters in turn, and each master cuts its groups into
bursts.
"""

from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from tpugen.arch.address_map import PAGE_BYTES
from tpugen.rtl.common.logic import assign, struct, wire
from tpugen.rtl.common.streams import fires, handshake_if, new_stream, registered
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.memory.axi import INCREMENTING_BURST, NORMAL_MEMORY, Axi

PAGE_BITS = exact_log2(PAGE_BYTES)

# Rows or bursts in flight in each direction: enough to cover about 100 cycles of latency.
IN_FLIGHT = 128


@dataclass(frozen=True)
class AxiShape:
    """A row port of ``row_bytes``, carried by ``ports`` AXI masters."""

    row_bytes: int
    data_width: int
    addr_width: int
    max_burst: int
    ports: int
    in_flight: int = IN_FLIGHT
    most_group_rows: int = 16

    @property
    def beat_bytes(self) -> int:
        return self.data_width // 8

    @property
    def row_beats(self) -> int:
        return self.row_bytes // self.beat_bytes

    @property
    def group_rows(self) -> int:
        return min(self.most_group_rows, PAGE_BYTES // self.row_bytes)

    @property
    def port_depth(self) -> int:
        """One master's share of what is in flight."""
        return max(self.in_flight // self.ports, 2 * self.group_rows)

    @property
    def group(self) -> data.StructLayout:
        """A group, or one burst of it, by its first and last beat in the page."""
        beat = range(PAGE_BYTES // self.beat_bytes)
        page = self.addr_width - PAGE_BITS
        return data.StructLayout(
            {"page": page, "first": beat, "last": beat, "notify": 1, "ends": 1}
        )


def describe_group(m: Module, shape: AxiShape, span: View, taken: Value, base: Value) -> View:
    """The group up to and including ``span``; its ``ends`` says whether ``span`` closes it.

    ``taken`` is high when the caller accepts ``span``. ``base`` is the address of row 0.
    """
    group = struct(shape.group)
    beat_bits, row_bits = exact_log2(shape.beat_bytes), exact_log2(shape.row_bytes)
    row_in_page = span.row[: PAGE_BITS - row_bits]
    opened = Signal()
    first = Signal.like(group.first, reset_less=True)
    m.d.comb += assign(
        group,
        page=base[PAGE_BITS:] + span.row[PAGE_BITS - row_bits :],
        first=Mux(opened, first, Cat(span.first[beat_bits:], row_in_page)),
        last=Cat(span.last[beat_bits:], row_in_page),
        ends=~span.more | span.row[: exact_log2(shape.group_rows)].all(),
    )
    with m.If(taken):
        m.d.sync += [opened.eq(~group.ends), first.eq(group.first)]
    return group


def split_group(m: Module, shape: AxiShape, groups: Stream) -> Stream:
    """Cuts each group at multiples of the longest burst. ``ends`` marks a group's last burst."""
    group = groups.payload
    bits = min(exact_log2(shape.max_burst), len(group.first))
    bursts = new_stream("burst", shape.group)
    started = Signal()
    resume = Signal.like(group.first, reset_less=True)
    first = wire(m, "burst_first", Mux(started, resume, group.first))
    ends = wire(m, "burst_ends", first[bits:] == group.last[bits:])
    m.d.comb += assign(
        bursts.payload,
        page=group.page,
        first=first,
        last=Mux(ends, group.last, first | (1 << bits) - 1),
        notify=group.notify & ends,
        ends=ends,
    )
    m.d.comb += [bursts.valid.eq(groups.valid), groups.ready.eq(bursts.ready & ends)]
    with m.If(fires(bursts)):
        m.d.sync += [started.eq(~ends), resume.eq(bursts.payload.last + 1)]
    return bursts


def send_addresses(
    m: Module, shape: AxiShape, bursts: Stream, axi: Axi, channel: str, *, allowed: Value
) -> Value:
    """Puts each burst on the ``ar`` or ``aw`` channel, while ``allowed``.

    Returns a bit that is high when a burst is committed: from then on it must be finished.
    """
    gated = new_stream("gated", shape.group)
    m.d.comb += [gated.payload.eq(bursts.payload), *handshake_if(allowed, bursts, gated)]
    out = registered(m, channel, gated)
    burst, size = out.payload, exact_log2(shape.beat_bytes)
    signals = {
        "valid": out.valid,
        "addr": Cat(Const(0, size), burst.first, burst.page),
        "len": burst.last - burst.first,
        "size": size,
        "burst": INCREMENTING_BURST,
        "cache": NORMAL_MEMORY,
    }
    m.d.comb += assign(axi, **{channel + name: value for name, value in signals.items()})
    m.d.comb += out.ready.eq(getattr(axi, channel + "ready"))
    return wire(m, "committed", fires(gated))


def take_turns(m: Module, name: str, ports: int, *, advance: Value) -> Value:
    """Whose turn it is among the masters."""
    if ports == 1:
        return Const(0)
    turn = Signal(range(ports), name=name)
    with m.If(advance):
        m.d.sync += turn.eq(turn + 1)
    return turn
