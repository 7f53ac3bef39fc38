"""A chip's whole interconnect, as the rest of the chip sees it."""

from collections.abc import Sequence

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.ici import IciShape
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.ports import Bus
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.streams import pipe
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.ici.layouts import LINK_EVENTS, ROUTE_WRITE, Membership, cable, parcel_layout
from tpugen.rtl.ici.link import IciLink
from tpugen.rtl.ici.packer import Packer
from tpugen.rtl.ici.router import Router
from tpugen.rtl.ici.unpacker import Unpacker


class IciControl(wiring.PureInterface):
    """Joins the controller to the interconnect.

    Ports:
        pod: The chip's number, the size of its pod, and the links that are in use.
        timeout: The cycles without progress after which a link is down. Zero means never.
        route_write: Stores an entry of the routing tables.
        events: What each link did in this cycle.
    """

    pod: Membership
    timeout: Signal
    route_write: View
    events: View


def control_port(shape: IciShape) -> Bus[IciControl]:
    """As the controller sees it."""
    return Bus(
        IciControl,
        {
            "pod": Out(Membership),
            "timeout": Out(32),
            "route_write": Out(ROUTE_WRITE),
            "events": In(data.ArrayLayout(LINK_EVENTS, shape.links)),
        },
    )


def cable_ports(shape: IciShape) -> dict[str, wiring.Member]:
    """``ici0_tx``, ``ici0_rx`` and so on."""
    return {
        f"ici{link}_{name}": flow(cable(shape.flit_bytes))
        for link in range(shape.links)
        for name, flow in (("tx", Out), ("rx", In))
    }


class Ici(wiring.Component):
    """Carries each core's ``outbound`` rows to the ``inbound`` stream of the core that they name.

    Rows from one chip to one chip number stay in order. It needs nothing of the cores in order to
    pass other chips' packets on, and its tables keep their contents through a reset.

    Ports:
        control: The controller's settings, and the links' events.
        outbound: The rows that each core sends.
        inbound: The rows that each core receives.
        ici*_tx: The wire to the chip beyond this link.
        ici*_rx: The wire from the chip beyond this link.
    """

    control: IciControl
    outbound: Sequence[Stream]
    inbound: Sequence[Stream]

    def __init__(self, shape: IciShape, *, cores: int) -> None:
        self._shape = shape
        parcels = stream.Signature(parcel_layout(shape.row_bytes))
        super().__init__(
            {
                "control": In(control_port(shape)),
                "outbound": In(parcels).array(cores),
                "inbound": Out(parcels).array(cores),
                **cable_ports(shape),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, control, cores = self._shape, self.control, len(self.outbound)
        m.submodules.packer = packer = Packer(shape, cores=cores)
        router = Router(shape)
        m.submodules.router = Shared("ici_router", router)
        m.submodules.unpacker = unpacker = Unpacker(shape, cores=cores)
        for user in (packer, router):
            m.d.comb += assign(user, chip_id=control.pod.chip_id, route_write=control.route_write)
        for sources, sinks in (
            (self.outbound, packer.parcels),
            (packer.injected, router.injected),
            (router.ejected, unpacker.ejected),
            (unpacker.parcels, self.inbound),
        ):
            m.d.comb += [pipe(*pair) for pair in zip(sources, sinks, strict=True)]

        for index in range(shape.links):
            link = IciLink(flit_bytes=shape.flit_bytes)
            m.submodules[f"link{index}"] = Shared("ici_link", link)
            connect(m, router.departures[index], link.departures)
            connect(m, link.tx, flipped(getattr(self, f"ici{index}_tx")))
            connect(m, flipped(getattr(self, f"ici{index}_rx")), link.rx)
            m.d.comb += [pipe(*x) for x in zip(link.arrivals, router.arrivals[index], strict=True)]
            plugged = control.pod.links_plugged[index]
            m.d.comb += assign(link, plugged=plugged, timeout=control.timeout)
            m.d.comb += control.events[index].eq(link.events)
        return m
