"""Sorts an update's ids into partitions, so that each pass need read only a few of them."""

from amaranth import Module, Mux, Signal, Value, unsigned
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from tpugen.arch.sparse import PARTITIONED_BITS, RECORD_BYTES, SCRATCH_UNIT, SparseShape
from tpugen.rtl.common.logic import assign, delayed, struct, view, wire
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import buffered, fires
from tpugen.rtl.common.types import Stream
from tpugen.rtl.engine import CAUSE
from tpugen.rtl.memory.port import ReadPort, read_port
from tpugen.rtl.sparsecore.fetch import Fetch
from tpugen.rtl.sparsecore.layouts import Job, Token, offset_sum, vector_layout

_RECORD_BITS = exact_log2(RECORD_BYTES)


class Task(enum.Enum, shape=3):
    """What the sequencer asks of the partitioner, in this order."""

    ZERO = 0  # every counter
    COUNT = 1  # an id
    SUM = 2  # makes each counter its partition's start
    DEAL = 3  # an id to the end of its partition
    OPEN = 4  # the next partition that has any id
    REPLAY = 5  # the records of the open one


class _Record(data.Struct):
    id: unsigned(32)
    scale: unsigned(32)
    bag: unsigned(64)


class _Entry(data.Struct):
    """Work on one counter."""

    task: Task
    partition: unsigned(16)
    record: _Record


class Partitioner(wiring.Component):
    """A counting sort through HBM, of one SparseCore's ids. It keeps their order within each part.

    A first scan counts each partition's ids, and a second writes a record of each to its place.
    Both take an id in each cycle. The records of a partition are then read back as tokens, as often
    as the tiles need.

    Ports:
        job: The update. Its ``pinned_at`` counts the partitions, and ``pinned`` places the records.
        index: The number of this SparseCore, which picks its stretch of the records.
        task: What to do. It holds still until the unit is ``idle`` again.
        start: Begins any task but to count and to deal, which last as long as ``ids`` come.
        idle: Nothing is under way.
        exhausted: After an opening, whether no partition was left.
        ids: The scanner's tokens.
        writes: Records for HBM.
        read: Reads records from HBM.
        tokens: The ids of the open partition.
        cause: What has stopped it, or zero.
    """

    job: Job
    index: Signal
    task: Signal
    start: Signal
    idle: Signal
    exhausted: Signal
    ids: Stream
    writes: Stream
    read: ReadPort
    tokens: Stream
    cause: Signal

    def __init__(self, shape: SparseShape) -> None:
        self._shape = shape
        super().__init__(
            {
                "job": In(Job),
                "index": In(3),
                "task": In(Task),
                "start": In(1),
                "idle": Out(1),
                "exhausted": Out(1),
                "ids": In(stream.Signature(Token)),
                "writes": Out(stream.Signature(vector_layout(shape))),
                "read": Out(read_port(shape.row_bytes)),
                "tokens": Out(stream.Signature(Token)),
                "cause": Out(CAUSE),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, job, task = self._shape, self.job, Value.cast(self.task)
        own = (self.index * job.count[:PARTITIONED_BITS]) << _RECORD_BITS
        base = delayed(m, "base", offset_sum(job.pinned << exact_log2(SCRATCH_UNIT), own))
        # The walk over the counters, and the records of the open partition.
        cursor = Signal(range(shape.partitions + 1))
        walking = Signal()
        begin = Signal(PARTITIONED_BITS)
        end = Signal(PARTITIONED_BITS)

        ids = buffered(m, "id", self.ids)
        entry, held = struct(_Entry, name="entry"), struct(_Entry, name="held")
        busy = Signal()
        advance = wire(m, "advance", self.writes.ready | ~self.writes.valid)
        past = wire(m, "past", cursor == job.pinned_at)
        stepping = wire(m, "stepping", walking & ~past & ~(busy & (task == Task.OPEN)))
        partition = shape.partition(ids.payload.id, job.pinned_at[: len(cursor)])
        m.d.comb += [
            *assign(entry, task=task, partition=Mux(walking, cursor, partition)),
            *assign(entry.record, id=ids.payload.id, scale=ids.payload.scale, bag=ids.payload.bag),
            ids.ready.eq(advance),
        ]
        with m.If(advance):
            m.d.sync += [busy.eq(ids.valid | stepping), held.eq(entry)]
        count = self._counters(m, entry, held, advance=advance, busy=busy, total=end)
        m.d.comb += [
            self.writes.valid.eq(busy & (held.task == Task.DEAL)),
            self.writes.payload.address.eq(offset_sum(base, count << _RECORD_BITS)),
            self.writes.payload.data.eq(Value.cast(held.record).replicate(shape.lanes // 4)),
            self.writes.payload.last.eq(RECORD_BYTES - 1),
        ]

        with m.If(stepping):
            m.d.sync += cursor.eq(cursor + 1)
        with m.If(busy & (held.task == Task.SUM)):
            m.d.sync += end.eq(end + count)
        with m.If(busy & (held.task == Task.OPEN) & (count != end)):
            m.d.sync += [begin.eq(end), end.eq(count), walking.eq(0)]
        with m.Elif(walking & past & ~busy):
            m.d.sync += [walking.eq(0), cursor.eq(0), end.eq(0)]
        with m.If(self.start & (task != Task.REPLAY)):
            m.d.sync += walking.eq(1)
        replaying = self._replay(m, offset_sum(base, begin << _RECORD_BITS), end - begin)
        m.d.comb += self.idle.eq(~(walking | busy | ids.valid | replaying))
        m.d.comb += self.exhausted.eq(end == 0)
        return m

    def _counters(
        self, m: Module, entry: _Entry, held: _Entry, *, advance: Value, busy: Value, total: Value
    ) -> Value:
        """Gives the counter of the ``held`` entry, and writes what its task makes of that."""
        m.submodules.counters = ram = Ram(width=PARTITIONED_BITS, depth=self._shape.partitions)
        with m.If(advance):
            again = delayed(m, "again", busy & (entry.partition == held.partition))
            written = delayed(m, "written", ram.write_data)
        count = wire(m, "count", Mux(again, written, ram.read_data))
        m.d.comb += assign(ram, read_enable=advance, read_address=entry.partition)
        m.d.comb += assign(ram, write_enable=busy & advance, write_address=held.partition)
        with m.Switch(held.task):
            with m.Case(Task.COUNT, Task.DEAL):
                m.d.comb += ram.write_data.eq(count + 1)
            with m.Case(Task.SUM):
                m.d.comb += ram.write_data.eq(total)
        return count

    def _replay(self, m: Module, address: Value, records: Value) -> Value:
        """Returns a bit that says whether any record is still to come."""
        m.submodules.fetch = fetch = Fetch(
            row_bytes=self._shape.row_bytes, piece_bytes=RECORD_BYTES, depth=64
        )
        connect(m, fetch.port, flipped(self.read))
        left = Signal(PARTITIONED_BITS)
        record = view(_Record, fetch.pieces.payload)
        m.d.comb += [
            fetch.runs.valid.eq(self.start & (self.task == Task.REPLAY)),
            *assign(fetch.runs.payload, address=address, last_byte=(records << _RECORD_BITS) - 1),
            *assign(self.tokens.payload, id=record.id, scale=record.scale, bag=record.bag),
            self.tokens.valid.eq(fetch.pieces.valid),
            fetch.pieces.ready.eq(self.tokens.ready),
            fetch.limit.eq(self.job.limit),
            self.cause.eq(fetch.cause),
        ]
        with m.If(fetch.runs.valid):
            m.d.sync += left.eq(records)
        with m.Elif(fires(self.tokens)):
            m.d.sync += left.eq(left - 1)
        return left.any()
