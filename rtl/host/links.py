"""The host's side of the interconnect."""

from collections.abc import Mapping

from amaranth import Cat, Module, Mux, Signal, Value

from tpugen.arch.registers import LINK_COUNTERS
from tpugen.rtl.common.logic import assign, delayed, select
from tpugen.rtl.host.counters import counter
from tpugen.rtl.ici.layouts import Membership
from tpugen.rtl.ici.unit import IciControl


def control_links(
    m: Module, ici: IciControl, written: Mapping[str, Value], *, start: Value, unlink: Value
) -> tuple[Value, dict[str, Value]]:
    """Drives ``ici`` from the registers. Returns when to reset it, and the registers that read it.

    Links start with a program and outlive it, as other chips' packets may still have to pass.
    """
    m.d.comb += assign(ici.pod, **{name: written[name] for name in Membership.as_shape().members})
    m.d.comb += assign(ici, timeout=written["link_timeout"], route_write=written["route"])
    links = [ici.events[link] for link in range(len(ici.events))]
    linked = Signal()
    down = Signal(len(links))
    m.d.sync += linked.eq(start | linked & ~unlink)
    m.d.sync += down.eq(Mux(start, 0, down | Cat(link.down for link in links)))

    values: dict[str, Value] = {"links_down": down}
    for name in LINK_COUNTERS:
        each = [counter(m, f"link{n}_{name}", link[name], start) for n, link in enumerate(links)]
        values[f"link_{name}"] = delayed(m, name, select(written["link"], each), reset=True)
    return start | ~linked, values
