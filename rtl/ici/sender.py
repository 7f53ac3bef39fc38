"""The engine behind the send queue."""

from amaranth import Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.address_map import Space
from tpugen.arch.commands import Queue
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import Stream
from tpugen.rtl.control import CopyBits
from tpugen.rtl.dma.dma import MOST_COMMANDS, Dma
from tpugen.rtl.engine import EnginePort, engine_port
from tpugen.rtl.ici.layouts import PEER, SEND_COMMAND, parcel_layout
from tpugen.rtl.memory.port import ReadPort, read_port


class Sender(wiring.Component):
    """A :class:`Dma` whose writes become ``parcels``. A command is done when its last is taken.

    The chips of a pod are alike, so it checks destinations against this chip's own memories.

    Ports:
        engine: Sends to carry out.
        read: Reads their data from VMEM.
        parcels: Their rows, each with the core that it is for.
    """

    engine: EnginePort
    read: ReadPort
    parcels: Stream

    def __init__(self, *, row_bytes: int, vmem_bytes: int, hbm_bytes: int) -> None:
        self._row_bytes = row_bytes
        self._capacities = {Space.VMEM: vmem_bytes, Space.HBM: hbm_bytes}
        super().__init__(
            {
                "engine": In(engine_port(SEND_COMMAND)),
                "read": Out(read_port(row_bytes)),
                "parcels": Out(stream.Signature(parcel_layout(row_bytes))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spaces, commands, parcels = list(self._capacities), self.engine.commands, self.parcels
        m.submodules.dma = dma = Dma(
            queue=Queue.SEND, spaces=spaces, row_bytes=self._row_bytes, bits=CopyBits()
        )
        connect(m, dma.reader(Space.VMEM), flipped(self.read))
        m.d.comb += [dma.capacities[space].eq(size) for space, size in self._capacities.items()]
        m.d.comb += assign(dma.engine.commands, valid=commands.valid, payload=commands.payload.copy)
        m.d.comb += commands.ready.eq(dma.engine.commands.ready)
        for name in ("done", "moving", "stall", "fault"):
            m.d.comb += getattr(self.engine, name).eq(getattr(dma.engine, name))

        # This has room for all that the DMA engine takes, and is quicker than it.
        peers = add_fifo(m, "peers", data.StructLayout({"peer": PEER, "empty": 1}), MOST_COMMANDS)
        send = commands.payload
        m.d.comb += peers.tail.valid.eq(fires(commands))
        m.d.comb += assign(peers.tail.payload, peer=send.peer, empty=send.empty)

        to_vmem, to_hbm = (dma.writer(space) for space in spaces)
        m.d.comb += [
            parcels.valid.eq(to_vmem.request.valid | to_hbm.request.valid),
            *(port.request.ready.eq(parcels.ready) for port in (to_vmem, to_hbm)),
            peers.head.ready.eq(fires(parcels) & parcels.payload.write.notify),
        ]
        m.d.comb += assign(
            parcels.payload,
            peer=peers.head.payload.peer,
            empty=peers.head.payload.empty,
            hbm=to_hbm.request.valid,
            write=to_vmem.request.payload,  # which both ports offer
        )
        m.d.sync += to_vmem.done.eq(peers.head.ready)
        return m
