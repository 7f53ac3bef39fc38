"""Cuts each step into parts, for a vector unit with fewer lanes than a row has words."""

from amaranth import Module, Mux, Signal
from amaranth.utils import exact_log2

from tpugen.arch.vector import ALUS, GATHERING, Packing
from tpugen.rtl.common.logic import assign, select, wire
from tpugen.rtl.common.streams import fires, new_stream
from tpugen.rtl.common.types import Stream
from tpugen.rtl.vpu.steps import TRANSFERS, VpuShape


def in_parts(m: Module, shape: VpuShape, steps: Stream) -> Stream:
    """Each part looks like a step of a unit whose rows are that short. It adds no latency.

    A step that is not live stays one. If words move between parts, all parts come twice: first to
    be gathered, with nothing written.
    """
    parts, bits = new_stream("parts", shape.step), exact_log2(shape.lanes)
    old, new = steps.payload, parts.payload
    part = Signal(shape.part_bits)
    gathered = Signal()
    gathers = wire(m, "gathers", old.live & old.bundle.cross.matches(*GATHERING) & ~gathered)
    ends = wire(m, "ends_row", ~old.live | part.all() & ~gathers)
    m.d.comb += [parts.valid.eq(steps.valid), steps.ready.eq(parts.ready & ends)]
    with m.If(fires(parts) & old.live):
        m.d.sync += [part.eq(part + 1), gathered.eq(Mux(part.all(), gathers, gathered))]

    last_lane, last_part = old.place.last_lane[:bits], old.place.last_lane[bits:][: len(part)]
    empty = wire(m, "empty", part > last_part)
    m.d.comb += [new.eq(old), *assign(new, part=part, gathers=gathers, ends_row=ends)]
    m.d.comb += assign(
        new.place,
        last_lane=Mux(part == last_part, last_lane, shape.lanes - 1),
        last=old.place.last & ends,
    )
    for index, name in enumerate(TRANSFERS):
        transfer = old.bundle[name]
        along = select(transfer.packing, [part * shape.lanes * (x.bytes or 1) for x in Packing])
        m.d.comb += new.offsets[index].eq(old.offsets[index] | Mux(transfer.single, 0, along))
        if name == "store":
            skipped = gathers | Mux(transfer.single, part.any(), empty)
        else:
            skipped = empty & ~transfer.single
        with m.If(skipped):
            m.d.comb += new.bundle[name].packing.eq(Packing.NONE)
    for name in (f"alu{alu}" for alu in range(ALUS)):
        with m.If(gathers | empty & old.bundle[name].masked):
            m.d.comb += new.bundle[name].writes.eq(0)
    return parts
