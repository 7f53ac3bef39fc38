"""Looks routes up in a table."""

from collections.abc import Sequence
from typing import NamedTuple

from amaranth import Const, Module, Mux, Value
from amaranth.lib import data

from tpugen.arch.ici import NEIGHBOUR, IciShape
from tpugen.rtl.common.logic import assign, delayed, struct, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import fires, handshake, new_stream, registered
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.ici.layouts import Route

_ENTRY = data.StructLayout({"link": 3, "channel": 1})


class Question(NamedTuple):
    """Where ``asks``, an item of ``items`` needs the route to ``chip``. Others share the last."""

    items: Stream
    asks: Value
    chip: Value


def add_routes(
    m: Module,
    name: str,
    shape: IciShape,
    questions: Sequence[Question],
    *,
    chip_id: Value,
    write: View,
    arrived: bool,
) -> list[Stream]:
    """Each stream a cycle later, as ``item`` and ``route``. They share one copy of the table.

    A packet for a neighbour has found it once it has ``arrived`` over a link.
    """
    m.submodules[name] = ram = Ram(width=_ENTRY.size, depth=max(shape.chips, 2))
    m.d.comb += assign(
        ram,
        write_enable=write.write & (write.chip < shape.chips),
        write_address=write.chip,
        write_data=write.as_value()[: _ENTRY.size],
    )
    answers, in_use = [], Const(0)
    for index, (items, asks, chip) in enumerate(questions):
        label = f"{name}_{index}"
        asking = new_stream(f"{label}_asking", items.payload.shape())
        m.d.comb += assign(asking, valid=items.valid & ~(asks & in_use), payload=items.payload)
        m.d.comb += items.ready.eq(asking.ready & ~(asks & in_use))
        reading = wire(m, f"{label}_reading", fires(items) & asks)
        in_use |= reading

        direct = chip >= NEIGHBOUR
        known = struct(Route, name=f"{label}_known", reset_less=True)
        here = (chip == chip_id) | direct & arrived
        fresh = delayed(m, f"{label}_fresh", reading & ~here & ~direct, reset=True)
        route = struct(Route, name=f"{label}_route")
        m.d.comb += route.eq(Mux(fresh, ram.read_data, known))
        m.d.sync += known.eq(route)
        with m.If(reading):
            m.d.comb += assign(ram, read_enable=~direct, read_address=chip)
            m.d.sync += assign(known, link=Mux(direct, chip, 0), channel=0, here=here)

        asked = registered(m, label, asking)
        layout = data.StructLayout({"item": items.payload.shape(), "route": Route})
        answers.append(answer := new_stream(f"{label}_routed", layout))
        m.d.comb += handshake(asked, answer)
        m.d.comb += assign(answer.payload, item=asked.payload, route=route)
    return answers
