"""One TensorCore."""

from functools import partial
from typing import cast

from amaranth import Module, Mux, Signal, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.widths import is_extended, vmem_banks
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.ports import port_names, ports_of, several
from tpugen.rtl.common.sharing import Shared
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.control import CopyBits, hbm_in_reach
from tpugen.rtl.dma.channels import share_copy
from tpugen.rtl.dma.decoder import DmaDecoder
from tpugen.rtl.dma.dma import Dma
from tpugen.rtl.engine import EnginePort, Fault, engine_port
from tpugen.rtl.gang import gang
from tpugen.rtl.ici.decoder import SendDecoder
from tpugen.rtl.ici.layouts import Membership, parcel_layout
from tpugen.rtl.ici.receiver import Receiver
from tpugen.rtl.ici.sender import Sender
from tpugen.rtl.memory.port import ReadPort, WritePort, bytes_moved, read_port, write_port
from tpugen.rtl.memory.shared_writes import share_writes
from tpugen.rtl.memory.vmem import Vmem
from tpugen.rtl.memory.word_memory import WordMemory
from tpugen.rtl.mxu.decoder import MatrixDecoder
from tpugen.rtl.mxu.feeders import WORK
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.matrix_unit import MatrixUnit
from tpugen.rtl.scalar.boot import Boot, Launch
from tpugen.rtl.scalar.dispatcher import EVENTS, Dispatcher, signal_ports
from tpugen.rtl.scalar.scalar import Scalar
from tpugen.rtl.sparsecore.decoder import SparseDecoder
from tpugen.rtl.sparsecore.layouts import SPARSE_COMMAND
from tpugen.rtl.vpu.decoder import VectorDecoder
from tpugen.rtl.vpu.steps import VpuShape
from tpugen.rtl.vpu.vpu import Vpu

_MOST_ROW_BYTES = 1024


def core_events(hbm_channels: int) -> data.StructLayout:
    """The event port: what a core did in one cycle. It never stalls."""
    hbm_bytes = range(hbm_channels * _MOST_ROW_BYTES + 1)
    return data.StructLayout(
        {
            "queues": EVENTS,
            "work": WORK,
            "retired": 1,  # an instruction
            "advanced": 1,  # and not by jumping to itself
            "hbm_read_bytes": hbm_bytes,
            "hbm_write_bytes": hbm_bytes,
            "sent_bytes": range(_MOST_ROW_BYTES + 1),
            "received": 1,  # a row from another chip
        }
    )


class CoreStatus(data.Struct):
    finished: unsigned(1)
    pc: unsigned(32)
    fault: Fault


def dma_engine(chip: Chip, queue: Queue, channel: int = 0) -> Dma:
    spaces = [Space.VMEM, Space.HBM] if channel else chip.spaces
    bits = CopyBits.of(chip, queue)
    return Dma(queue=queue, spaces=spaces, row_bytes=chip.port_bytes, bits=bits, across=channel > 0)


def scalar_unit(chip: Chip) -> Scalar:
    return Scalar(imem_bytes=chip.imem, smem_bytes=chip.smem, extended=is_extended(chip))


def command_dispatcher(chip: Chip) -> Dispatcher:
    return Dispatcher(chip, [DmaDecoder, MatrixDecoder, VectorDecoder, SparseDecoder, SendDecoder])


def matrix_unit(chip: Chip) -> MatrixUnit:
    ports, rows = chip.mxu_ports, chip.vmem // chip.port_bytes
    return MatrixUnit(Geometry.of(chip), mxus=chip.mxus, ports=ports, vmem_rows=rows)


def vector_unit(chip: Chip) -> Vpu:
    return Vpu(VpuShape.of(chip))


def vector_memory(chip: Chip, *, readers: int, writers: int) -> Vmem:
    rows, banks = chip.vmem // chip.port_bytes, vmem_banks(chip)
    return Vmem(row_bytes=chip.port_bytes, rows=rows, banks=banks, readers=readers, writers=writers)


def word_memory(chip: Chip, space: Space) -> WordMemory:
    """IMEM, SMEM or RMEM. DMA can read only SMEM."""
    capacity, readable = chip.capacity(space), space is Space.SMEM
    return WordMemory(row_bytes=chip.port_bytes, capacity=capacity, readable=readable)


class Core(wiring.Component):
    """Loads and runs the program that ``launch`` describes, as soon as it leaves reset.

    It ends with ``status.finished`` or ``status.fault``. Only a reset stops it, or starts the next.
    It has ports for CMEM, signals, SparseCores and ICI only if the chip has a use for them.

    Ports:
        launch: Where the program is in HBM, and where it starts.
        core_id: This core's number on its chip.
        hbm_limit: The bytes of HBM that it may reach.
        signalled: This core's signal semaphore.
        signals: The signal semaphores of all cores.
        cmem_read: Reads CMEM.
        cmem_write: Writes CMEM.
        sparse: Its commands for the SparseCores.
        pod: The chip's place in its pod.
        outbound: Rows that it sends to other chips.
        inbound: Rows that other chips send to it.
        hbm_read*: Reads HBM, over one channel.
        hbm_write*: Writes HBM, over one channel.
        status: Whether the program has ended, where it is, and any fault.
        events: What the core did in this cycle, for counters and traces.
    """

    launch: Launch
    core_id: Signal
    hbm_limit: Signal
    signalled: Signal
    signals: View
    cmem_read: ReadPort
    cmem_write: WritePort
    sparse: EnginePort
    pod: Membership
    outbound: Stream
    inbound: Stream
    status: CoreStatus
    events: View

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        cmem = {"cmem_read": read_port(chip.port_bytes), "cmem_write": write_port(chip.port_bytes)}
        parcels = stream.Signature(parcel_layout(chip.port_bytes))
        ici = {"pod": In(Membership), "outbound": Out(parcels), "inbound": In(parcels)}
        super().__init__(
            {
                "launch": In(Launch),
                "core_id": In(8),
                "hbm_limit": In(ADDRESS_BITS),
                **signal_ports(chip),
                **{name: Out(port) for name, port in cmem.items() if chip.cmem},
                **({"sparse": Out(engine_port(SPARSE_COMMAND))} if chip.sparsecores else {}),
                **(ici if chip.links else {}),
                **several("hbm_read", Out(read_port(chip.port_bytes)), chip.hbm_channels),
                **several("hbm_write", Out(write_port(chip.port_bytes)), chip.hbm_channels),
                "status": Out(CoreStatus),
                "events": Out(core_events(chip.hbm_channels)),
            }
        )

    @property
    def hbm_ports(self) -> list[tuple[ReadPort, WritePort]]:
        """Those of each channel."""
        names = (port_names(name, self._chip.hbm_channels) for name in ("hbm_read", "hbm_write"))
        return [(getattr(self, r), getattr(self, w)) for r, w in zip(*names, strict=True)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chip = self._chip
        m.submodules.scalar = scalar = scalar_unit(chip)
        m.submodules.dispatcher = dispatcher = command_dispatcher(chip)
        m.submodules.matrix_unit = matrix = matrix_unit(chip)
        loading, loads = self._add_dma(m, Queue.LOAD)
        storing, stores = self._add_dma(m, Queue.STORE)
        load, store = loads[0], stores[0]
        hbm_reads, hbm_writes = [x for x, _ in self.hbm_ports], [x for _, x in self.hbm_ports]
        m.submodules.imem = imem = word_memory(chip, Space.IMEM)
        m.submodules.smem = smem = word_memory(chip, Space.SMEM)

        m.submodules.rmem = rmem = word_memory(chip, Space.RMEM)
        vpu = vector_unit(chip)
        m.submodules.vpu = Shared("vpu", vpu)

        # In order of priority: what an MXU waits for goes first.
        readers = [*ports_of(matrix, "read_activations"), *ports_of(matrix, "read_weights")]
        readers += vpu.reads
        copying = [dma.reader(Space.VMEM) for dma in (*stores, load)]
        writers = [dma.writer(Space.VMEM) for dma in loads]
        writers += [*ports_of(matrix, "write_sums"), *ports_of(vpu, "write")]
        to_hbm = [(dma.writer(Space.HBM), x) for dma, x in zip(stores, hbm_writes, strict=True)]
        engines = {
            Queue.LOAD: loading,
            Queue.STORE: storing,
            Queue.WEIGHTS: matrix.weights,
            Queue.MATMUL: matrix.matmul,
            Queue.DRAIN: matrix.drain,
            Queue.VECTOR: vpu.engine,
        }
        if chip.sparsecores:
            engines[Queue.SPARSE] = cast(EnginePort, flipped(self.sparse))
        faults = [scalar.fault, dispatcher.fault]
        if chip.links:
            sender, receiver = self._reach_the_pod(m, scalar, dispatcher)
            engines[Queue.SEND] = sender.engine
            readers.append(sender.read)
            writers.insert(0, receiver.write_vmem)
            faults.append(receiver.fault)
            stored, first_channel = to_hbm.pop(0)
            share_writes(m, "hbm", [stored, receiver.write_hbm], first_channel)
        readers += copying
        m.submodules.vmem = vmem = vector_memory(chip, readers=len(readers), writers=len(writers))
        for user, provider in (
            *zip(readers, vmem.reads, strict=True),
            *zip(writers, vmem.writes, strict=True),
            *((dispatcher.engine(queue), engine) for queue, engine in engines.items()),
            (scalar.imem, imem.word),
            (scalar.smem, smem.word),
            (vpu.rmem, rmem.word),
            (load.writer(Space.RMEM), rmem.write),
            (load.writer(Space.IMEM), imem.write),
            (load.writer(Space.SMEM), smem.write),
            (store.reader(Space.SMEM), smem.read),
            *zip((x.reader(Space.HBM) for x in loads), map(flipped, hbm_reads), strict=True),
            *((stored, flipped(channel)) for stored, channel in to_hbm),
        ):
            connect(m, user, provider)
        if chip.cmem:
            connect(m, load.reader(Space.CMEM), flipped(self.cmem_read))
            connect(m, store.writer(Space.CMEM), flipped(self.cmem_write))
        if Queue.SIGNAL in chip.queues:
            m.d.comb += [
                self.signalled.eq(dispatcher.signalled),
                dispatcher.signals.eq(self.signals),
            ]

        self._boot(m, scalar, dispatcher)
        m.d.comb += assign(self.status, finished=scalar.finished, pc=scalar.pc)
        for fault in (*faults, *(e.fault for e in engines.values())):
            with m.If(fault.cause.any() & ~self.status.fault.cause.any()):
                m.d.sync += self.status.fault.eq(fault)
        m.d.comb += assign(self.events, queues=dispatcher.events, work=matrix.work)
        m.d.comb += assign(self.events, retired=scalar.retired, advanced=scalar.advanced)
        reads, writes = ([x.request for x in side] for side in (hbm_reads, hbm_writes))
        m.d.sync += assign(
            self.events,
            hbm_read_bytes=sum(bytes_moved(x, x.payload) for x in reads),
            hbm_write_bytes=sum(bytes_moved(x, x.payload.span) for x in writes),
        )
        return m

    def _add_dma(self, m: Module, queue: Queue) -> tuple[EnginePort, list[Dma]]:
        """An engine for each channel to HBM, and the port at which they serve ``queue``."""
        chip, name = self._chip, queue.name.lower()
        engines = [dma_engine(chip, queue, channel) for channel in range(chip.hbm_channels)]
        for label, dma in zip(port_names(name, len(engines)), engines, strict=True):
            m.submodules[label] = dma
            m.d.comb += [dma.capacities[space].eq(chip.capacity(space)) for space in Space]
            m.d.comb += dma.capacities[Space.HBM].eq(hbm_in_reach(chip, self.hbm_limit))
        if len(engines) == 1:
            return engines[0].engine, engines
        port = cast(EnginePort, engines[0].engine.signature.create(path=(name,)))
        share = partial(share_copy, m, row_bytes=chip.port_bytes)
        gang(m, name, port, [dma.engine for dma in engines], share)
        return port, engines

    def _reach_the_pod(
        self, m: Module, scalar: Scalar, dispatcher: Dispatcher
    ) -> tuple[Sender, Receiver]:
        chip, sent = self._chip, self.outbound.payload
        m.submodules.sender = sender = Sender(
            row_bytes=chip.port_bytes, vmem_bytes=chip.vmem, hbm_bytes=chip.hbm
        )
        m.submodules.receiver = receiver = Receiver(row_bytes=chip.port_bytes)
        connect(m, sender.parcels, flipped(self.outbound))
        connect(m, flipped(self.inbound), receiver.parcels)
        m.d.comb += assign(dispatcher, pod=self.pod, inboxes=receiver.inboxes)
        m.d.comb += [scalar.chip_id.eq(self.pod.chip_id), receiver.hbm_limit.eq(self.hbm_limit)]
        sent_bytes = Mux(sent.empty, 0, bytes_moved(self.outbound, sent.write.span))
        m.d.sync += assign(self.events, sent_bytes=sent_bytes, received=receiver.moving)
        return sender, receiver

    def _boot(self, m: Module, scalar: Scalar, dispatcher: Dispatcher) -> None:
        """The dispatcher serves the boot sequence first, and the scalar unit from then on."""
        m.submodules.boot = boot = Boot()
        m.d.comb += boot.launch.eq(self.launch)
        m.d.comb += assign(scalar, go=boot.loaded, entry=self.launch.entry, core_id=self.core_id)
        port, early, late = dispatcher.dispatch, boot.dispatch, scalar.dispatch
        m.d.comb += assign(
            port.requests,
            valid=early.requests.valid | late.requests.valid,
            payload=Mux(boot.loaded, late.requests.payload, early.requests.payload),
        )
        for user in (early, late):
            m.d.comb += user.requests.ready.eq(port.requests.ready)
            m.d.comb += assign(user, issued=port.issued, ticket=port.ticket, released=port.released)
