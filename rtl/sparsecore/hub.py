"""Hands the cores' sparse commands to the SparseCores."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.sparse import (
    ADAGRAD,
    BF16_TABLE,
    COUNT_BITS,
    GROUP,
    PARTITIONED,
    PARTITIONED_BITS,
    ROW_VECTORS,
    STRIDE_BITS,
    Combiner,
    SparseShape,
)
from tpugen.rtl.common.arbiter import round_robin
from tpugen.rtl.common.logic import any_of, assign, delayed, struct, wire
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import View
from tpugen.rtl.engine import EnginePort, engine_port, report_fault
from tpugen.rtl.sparsecore.layouts import SPARSE_COMMAND, Job, Trouble, Verb, last_vector

_ADDRESSES = ("table", "squares", "values", "ids", "offsets", "weights")
_COPIED = ("table_stride", "value_stride", "rows", "bags", "count", "rate", "pinned", "pinned_at")


class Hub(wiring.Component):
    """The engine behind every core's sparse queue. The cores take turns, a command at a time.

    It checks a command, makes it the ``job`` of all the SparseCores, pulses ``start``, and retires
    it when each has been ``done``. A fault goes to the core that issued it, with ``value`` here.

    Ports:
        engines: Each core's sparse commands.
        limit: The bytes of HBM that they may reach.
        job: The command that is running, once it is checked.
        start: Pulses as it begins.
        done: Pulses for each SparseCore, as that finishes its share.
        moving: Some SparseCore did something in this cycle.
        troubles: Each SparseCore's fault.
        value: The bad id or offset behind a fault.
    """

    engines: Sequence[EnginePort]
    limit: Signal
    job: Job
    start: Signal
    done: Signal
    moving: Signal
    troubles: View
    value: Signal

    def __init__(self, shape: SparseShape, *, cores: int) -> None:
        self._shape = shape
        super().__init__(
            {
                "engines": In(engine_port(SPARSE_COMMAND)).array(cores),
                "limit": In(ADDRESS_BITS),
                "job": Out(Job),
                "start": Out(1),
                "done": In(shape.cores),
                "moving": In(1),
                "troubles": In(data.ArrayLayout(Trouble, shape.cores)),
                "value": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        commands, turn = round_robin(m, "offered", [engine.commands for engine in self.engines])
        active = Signal()
        m.d.comb += commands.ready.eq(~active)
        with m.If(fires(commands)):
            command, owner = delayed(m, "command", commands.payload), delayed(m, "owner", turn)
        decoding = delayed(m, "decoding", fires(commands), reset=True)
        with m.If(decoding):
            self._decode(m, command)

        trouble = struct(Trouble)
        checking = delayed(m, "checking", decoding, reset=True)
        for found in (self.troubles[n] for n in reversed(range(len(self.troubles)))):
            with m.If(found.cause.any()):
                m.d.comb += trouble.eq(found)
        for cause, applies in reversed(self._checks(m, command).items()):
            with m.If(checking & applies):
                m.d.comb += trouble.cause.eq(cause)
        m.d.sync += self.start.eq(checking & ~trouble.cause.any())
        with m.If(trouble.cause.any() & ~any_of(e.fault.cause.any() for e in self.engines)):
            m.d.sync += self.value.eq(trouble.value)

        done = Signal.like(self.done)
        m.d.sync += done.eq(Mux(done.all(), 0, done | self.done))
        m.d.sync += active.eq(fires(commands) | active & ~done.all())
        for number, engine in enumerate(self.engines):
            mine = active & (owner == number)
            m.d.sync += assign(engine, done=mine & done.all(), moving=mine & self.moving)
            m.d.sync += engine.stall.eq(Mux(mine & ~self.moving, Stall.MEMORY, Stall.NONE))
            with m.If(mine & trouble.cause.any()):
                report_fault(m, engine.fault, cause=trouble.cause, unit=Unit.SPARSE, pc=command.pc)
        return m

    def _decode(self, m: Module, command: View) -> None:
        bf16 = command.options[exact_log2(BF16_TABLE)]
        for name in _ADDRESSES:
            offset = wire(m, f"{name}_offset", command[name] - Space.HBM.base)
            outside = (offset < 0) | (offset >= 1 << ADDRESS_BITS)
            m.d.sync += self.job[name].eq(Cat(Cat(offset, Const(0, 8))[:ADDRESS_BITS], outside))
        m.d.sync += assign(self.job, **{name: command[name] for name in _COPIED})
        m.d.sync += assign(
            self.job,
            verb=command.verb,
            mean=command.options[:2] == Combiner.MEAN,
            weighted=command.options[:2] == Combiner.WEIGHTED,
            bf16=bf16,
            adagrad=command.options[exact_log2(ADAGRAD)],
            last_byte=Mux(bf16, command.columns << 1, command.columns << 2) - 1,
            limit=self.limit,
        )
        if self._shape.partitions:  # only that option gives an update's `pinned_at` a meaning
            with m.If((command.verb == Verb.UPDATE) & ~command.options[exact_log2(PARTITIONED)]):
                m.d.sync += self.job.pinned_at.eq(0)

    def _checks(self, m: Module, c: View) -> dict[Cause, Value]:
        """The most urgent first. An operand that the command does not use may be anything legal."""
        shape, job = self._shape, self.job
        updates, low = job.verb == Verb.UPDATE, exact_log2(shape.vector_bytes)
        widest = Mux(job.bf16, 2 * ROW_VECTORS * shape.lanes, ROW_VECTORS * shape.lanes)
        per_tile = (c.pinned + shape.shards - 1) >> exact_log2(shape.shards)
        pinned_end = wire(m, "pinned_end", c.pinned_at + per_tile * (last_vector(shape, job) + 1))
        vectors = (c.table, c.squares, c.values, c.table_stride, c.value_stride)
        partitioned = c.options[exact_log2(PARTITIONED)]
        bad_pins = (c.pinned > c.rows) | (pinned_end > shape.pin_vectors)
        if shape.partitions:
            parts = [c.pinned_at == 0, c.pinned_at > shape.partitions]
            beyond = any_of([*parts, c.pinned[31], c.count[PARTITIONED_BITS:]])
            bad_pins, partitioned = Mux(partitioned, beyond, bad_pins), partitioned & ~updates
        return {
            Cause.ILLEGAL_INSTRUCTION: any_of(
                [
                    c.options[5:],
                    partitioned,
                    c.options[:2].all(),
                    Mux(updates, job.bf16, job.adagrad),
                ]
            ),
            Cause.BAD_EXTENT: any_of(
                [
                    *(c.columns == 0, c.columns > widest, c.rows == 0, c.rows[31]),
                    *(c.bags[COUNT_BITS:], c.count[COUNT_BITS:]),
                    (c.bags == 0) & (job.verb != Verb.PIN),
                    *(c.table_stride[STRIDE_BITS:], c.value_stride[STRIDE_BITS:]),
                    bad_pins,
                ]
            ),
            Cause.MISALIGNED_ADDRESS: any_of(
                [
                    *(address[:low] for address in vectors),
                    *(address[:2] for address in (c.ids, c.offsets)),
                    job.weighted & (c.ids ^ c.weights)[: exact_log2(4 * GROUP)].any(),
                ]
            ),
        }
