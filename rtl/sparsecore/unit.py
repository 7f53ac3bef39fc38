"""All of a chip's SparseCores, as the rest of the chip sees them."""

from collections.abc import Sequence
from itertools import pairwise

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.address_map import ADDRESS_BITS
from tpugen.arch.sparse import SparseShape
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.streams import pipe
from tpugen.rtl.common.types import View
from tpugen.rtl.engine import EnginePort, engine_port
from tpugen.rtl.memory.port import ReadPort, WritePort, read_port, write_port
from tpugen.rtl.sparsecore.hub import Hub
from tpugen.rtl.sparsecore.layouts import SPARSE_COMMAND, events_layout
from tpugen.rtl.sparsecore.sparsecore import SparseCore


class SparseUnit(wiring.Component):
    """The :class:`Hub`, and the SparseCores with their flush units in one chain.

    It has an engine for each of ``cores``, and an HBM port for each SparseCore.

    Ports:
        engines: Each core's lookups, updates and pins.
        hbm_limit: The bytes of HBM that they may reach.
        hbm_reads: Each SparseCore's reads of HBM.
        hbm_writes: Each SparseCore's writes to HBM.
        fault_value: The bad id or offset behind a fault.
        events: What each SparseCore did in this cycle.
    """

    engines: Sequence[EnginePort]
    hbm_limit: Signal
    hbm_reads: Sequence[ReadPort]
    hbm_writes: Sequence[WritePort]
    fault_value: Signal
    events: View

    def __init__(self, shape: SparseShape, *, cores: int) -> None:
        self._shape = shape
        super().__init__(
            {
                "engines": In(engine_port(SPARSE_COMMAND)).array(cores),
                "hbm_limit": In(ADDRESS_BITS),
                "hbm_reads": Out(read_port(shape.row_bytes)).array(shape.cores),
                "hbm_writes": Out(write_port(shape.row_bytes)).array(shape.cores),
                "fault_value": Out(32),
                "events": Out(data.ArrayLayout(events_layout(shape), shape.cores)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.hub = hub = Hub(self._shape, cores=len(self.engines))
        for outer, inner in zip(self.engines, hub.engines, strict=True):
            connect(m, flipped(outer), inner)
        m.d.comb += assign(hub, limit=self.hbm_limit, moving=self.events.as_value().any())
        m.d.comb += self.fault_value.eq(hub.value)

        cores = [SparseCore(self._shape) for _ in range(self._shape.cores)]
        for index, core in enumerate(cores):
            m.submodules[f"sparsecore{index}"] = Shared("sparsecore", core)
            m.d.comb += assign(core, job=hub.job, index=index, start=hub.start)
            m.d.comb += [hub.done[index].eq(core.done), hub.troubles[index].eq(core.trouble)]
            m.d.comb += self.events[index].eq(core.events)
            connect(m, core.hbm_read, flipped(self.hbm_reads[index]))
            connect(m, core.hbm_write, flipped(self.hbm_writes[index]))
        m.d.comb += [pipe(before.downstream, after.upstream) for before, after in pairwise(cores)]
        return m
