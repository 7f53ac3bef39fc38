"""One TensorCore."""

from typing import Any

from amaranth import Module, Mux, Signal, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.rtl.common.library import instance
from tpugen.rtl.common.logic import assign
from tpugen.rtl.dma.dma import Dma
from tpugen.rtl.engine import Fault, engine_port
from tpugen.rtl.ici.layouts import Membership, parcel_layout
from tpugen.rtl.ici.receiver import Receiver
from tpugen.rtl.ici.sender import Sender
from tpugen.rtl.memory.port import bytes_moved, read_port, write_port
from tpugen.rtl.memory.shared_writes import share_writes
from tpugen.rtl.memory.vmem import Vmem
from tpugen.rtl.memory.word_memory import WordMemory
from tpugen.rtl.mxu.feeders import WORK
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.matrix_unit import MatrixUnit
from tpugen.rtl.scalar.boot import Boot, Launch
from tpugen.rtl.scalar.dispatcher import EVENTS, Dispatcher, signal_ports
from tpugen.rtl.scalar.scalar import Scalar
from tpugen.rtl.sparsecore.layouts import SPARSE_COMMAND
from tpugen.rtl.vpu.vpu import Vpu


class CoreEvents(data.Struct):
    """The event port: what a core did in one cycle. It never stalls."""

    queues: EVENTS
    work: WORK
    retired: unsigned(1)  # an instruction
    advanced: unsigned(1)  # and not by jumping to itself
    hbm_read_bytes: unsigned(11)
    hbm_write_bytes: unsigned(11)
    sent_bytes: unsigned(11)
    received: unsigned(1)  # a row from another chip


class CoreStatus(data.Struct):
    finished: unsigned(1)
    pc: unsigned(32)
    fault: Fault


def dma_engine(chip: Chip, queue: Queue) -> Dma:
    return Dma(queue=queue, spaces=chip.spaces, row_bytes=chip.row_bytes)


def vector_unit(chip: Chip) -> Vpu:
    return Vpu(size=chip.size, floats=chip.has_floats, vmem_bytes=chip.vmem, rmem_bytes=chip.rmem)


class Core(wiring.Component):
    """Loads and runs the program that ``launch`` describes, as soon as it leaves reset.

    It ends with ``status.finished`` or ``status.fault``. Only a reset stops it, or starts the next.
    It has ports for CMEM, signals, SparseCores and ICI only if the chip has a use for them.
    """

    launch: Any
    core_id: Signal
    hbm_limit: Signal
    signalled: Signal
    signals: Any
    cmem_read: Any
    cmem_write: Any
    sparse: Any
    pod: Any
    outbound: Any
    inbound: Any
    hbm_read: Any
    hbm_write: Any
    status: Any
    events: Any

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        cmem = {"cmem_read": read_port(chip.row_bytes), "cmem_write": write_port(chip.row_bytes)}
        parcels = stream.Signature(parcel_layout(chip.row_bytes))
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
                "hbm_read": Out(read_port(chip.row_bytes)),
                "hbm_write": Out(write_port(chip.row_bytes)),
                "status": Out(CoreStatus),
                "events": Out(CoreEvents),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chip, geometry = self._chip, Geometry.of(self._chip)
        row_bytes, rows = chip.row_bytes, chip.vmem_rows
        m.submodules.scalar = scalar = Scalar(imem_bytes=chip.imem, smem_bytes=chip.smem)
        m.submodules.dispatcher = dispatcher = Dispatcher(chip)
        m.submodules.load = load = dma_engine(chip, Queue.LOAD)
        m.submodules.store = store = dma_engine(chip, Queue.STORE)
        m.submodules.matrix_unit = matrix = MatrixUnit(geometry, mxus=chip.mxus, vmem_rows=rows)
        m.submodules.imem = imem = WordMemory(
            row_bytes=row_bytes, capacity=chip.imem, readable=False
        )
        m.submodules.smem = smem = WordMemory(
            row_bytes=row_bytes, capacity=chip.smem, readable=True
        )

        m.submodules.rmem = rmem = WordMemory(
            row_bytes=row_bytes, capacity=chip.rmem, readable=False
        )
        m.submodules.vpu = vpu = instance("vpu", vector_unit(chip))

        # In order of priority: what an MXU waits for goes first.
        readers = [matrix.read_activations, matrix.read_weights, *vpu.reads]
        readers += [store.reader(Space.VMEM), load.reader(Space.VMEM)]
        writers = [load.writer(Space.VMEM), matrix.write_sums, vpu.write]
        engines = {
            Queue.LOAD: load.engine,
            Queue.STORE: store.engine,
            Queue.WEIGHTS: matrix.weights,
            Queue.MATMUL: matrix.matmul,
            Queue.DRAIN: matrix.drain,
            Queue.VECTOR: vpu.engine,
        }
        if chip.sparsecores:
            engines[Queue.SPARSE] = flipped(self.sparse)
        faults = [scalar.fault, dispatcher.fault]
        if chip.links:
            sender, receiver = self._reach_the_pod(m, scalar, dispatcher)
            engines[Queue.SEND] = sender.engine
            readers.insert(-2, sender.read)
            writers.insert(0, receiver.write_vmem)
            faults.append(receiver.fault)
            share_writes(m, "hbm", [store.writer(Space.HBM), receiver.write_hbm], self.hbm_write)
        else:
            connect(m, store.writer(Space.HBM), flipped(self.hbm_write))
        m.submodules.vmem = vmem = Vmem(
            row_bytes=row_bytes,
            rows=rows,
            banks=chip.vmem_banks,
            readers=len(readers),
            writers=len(writers),
        )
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
            (load.reader(Space.HBM), flipped(self.hbm_read)),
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
        for dma in (load, store):
            m.d.comb += [dma.capacities[space].eq(chip.capacity(space)) for space in Space]
            m.d.comb += dma.capacities[Space.HBM].eq(self.hbm_limit)

        self._boot(m, scalar, dispatcher)
        m.d.comb += assign(self.status, finished=scalar.finished, pc=scalar.pc)
        for fault in (*faults, *(e.fault for e in engines.values())):
            with m.If(fault.cause.any() & ~self.status.fault.cause.any()):
                m.d.sync += self.status.fault.eq(fault)
        m.d.comb += assign(self.events, queues=dispatcher.events, work=matrix.work)
        m.d.comb += assign(self.events, retired=scalar.retired, advanced=scalar.advanced)
        reads, writes = self.hbm_read.request, self.hbm_write.request
        m.d.sync += assign(
            self.events,
            hbm_read_bytes=bytes_moved(reads, reads.payload),
            hbm_write_bytes=bytes_moved(writes, writes.payload.span),
        )
        return m

    def _reach_the_pod(
        self, m: Module, scalar: Scalar, dispatcher: Dispatcher
    ) -> tuple[Sender, Receiver]:
        chip, sent = self._chip, self.outbound.payload
        m.submodules.sender = sender = Sender(
            row_bytes=chip.row_bytes, vmem_bytes=chip.vmem, hbm_bytes=chip.hbm
        )
        m.submodules.receiver = receiver = Receiver(row_bytes=chip.row_bytes)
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
