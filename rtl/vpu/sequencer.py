"""Runs a routine's loops, and turns each bundle into eight steps with their addresses."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.arch.commands import ADDRESSES
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.vector import BUNDLE_BYTES, STEPS, Cross, Packing, Source, legal_ops
from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import (
    any_of,
    assign,
    delayed,
    select,
    struct,
    up_down_counter,
    view,
    wire,
)
from tpugen.rtl.common.streams import fires, handshake, new_stream, pipe, registered, staged
from tpugen.rtl.common.types import Stream, View
from tpugen.rtl.control import narrow_count
from tpugen.rtl.engine import CAUSE, Fault, report_fault
from tpugen.rtl.memory.word_memory import WordPort, word_port
from tpugen.rtl.vpu.parts import in_parts
from tpugen.rtl.vpu.steps import BUNDLE, PIPE, TRANSFERS, Place, VpuShape, vector_command

_WORDS = BUNDLE_BYTES // 4


class Sequencer(wiring.Component):
    """Gives a step per cycle, with no gap between bundles or commands. Latency about 14 cycles.

    A bundle is eight words, so the next is read from RMEM while this one's steps issue. An
    undefined bundle, and an address that is misaligned or out of range, are faults.

    Ports:
        commands: Routines to run, with their extents and addresses.
        rmem: Reads their bundles.
        steps: Each cycle of each bundle.
        fault: What has stopped it, if anything.
    """

    commands: Stream
    rmem: WordPort
    steps: Stream
    fault: Fault

    def __init__(self, shape: VpuShape) -> None:
        self._shape, self._size, self._pipes = shape, shape.size, shape.pipes
        self._register_bits = exact_log2(STEPS * shape.pipes)
        last_row, pc = range(STEPS * len(PIPE)), shape.bits.pc
        self._fetched = data.StructLayout(
            {"step": shape.step, "last_row": last_row, "cause": CAUSE, "pc": pc}
        )
        super().__init__(
            {
                "commands": In(stream.Signature(vector_command(shape.bits))),
                "rmem": Out(word_port()),
                "steps": Out(stream.Signature(shape.step)),
                "fault": Out(Fault),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        located = registered(m, "located", self._locate(m, self._fetch(m)))
        checked = staged(m, "checked", self._check(m, located), skid=not self._shape.part_bits)
        item, good = checked.payload, ~checked.payload.cause.any()
        steps = new_stream("sound", self._shape.step)
        m.d.comb += assign(steps, valid=checked.valid & good, payload=item.step)
        m.d.comb += checked.ready.eq(steps.ready & good)
        if self._shape.part_bits:
            steps = registered(m, "part", in_parts(m, self._shape, steps))
        m.d.comb += pipe(steps, self.steps)
        with m.If(checked.valid & ~good):
            report_fault(m, self.fault, cause=item.cause, unit=Unit.VECTOR, pc=item.pc)
        return m

    def _queue(self, m: Module) -> tuple[Stream, Stream, int]:
        """Its tail, its head and its room. Bundles that run in parts are slow enough for two."""
        if not self._shape.part_bits:
            fifo = add_fifo(m, "bundles", self._fetched, 4)
            return fifo.tail, fifo.head, 4
        tail = new_stream("fetched", self._fetched)
        return tail, registered(m, "bundle", registered(m, "next_bundle", tail)), 2

    def _fetch(self, m: Module) -> Stream:
        command = struct(self.commands.payload.shape(), reset_less=True)
        place = struct(Place)
        active = Signal()
        word = Signal(range(_WORDS))
        address, loop = (Signal.like(command.routine, name=name) for name in ("address", "loop"))
        row = Signal.like(place.row)
        pass_number = Signal.like(place.pass_number)

        tail, head, room = self._queue(m)
        ending = delayed(m, "last_word", word == _WORDS - 2, reset=True)
        begins = Signal()
        reserved = up_down_counter(m, "reserved", room, up=begins, down=fires(head))
        m.d.comb += begins.eq(active & (word == 0) & ~reserved[-1])
        m.d.comb += assign(self.rmem, read=begins | word.any(), address=Cat(0, 0, word, address))
        words = Signal(32 * (_WORDS - 1), reset_less=True)
        m.d.sync += [words.eq(Cat(words[32:], self.rmem.read_data)), word.eq(word + self.rmem.read)]

        # By a bundle's last word, its first has long arrived, with the flags that say what is next.
        # The comparisons have had as long to settle, so they come from registers.
        outside = delayed(m, "beyond", address >= self._shape.rmem_bytes // BUNDLE_BYTES)
        flags = view(BUNDLE, Cat(words[32:64], Const(0, BUNDLE.size - 32)))
        last_pass = delayed(m, "last_pass", pass_number == command.last_pass)
        repeats = wire(m, "repeats", flags.ends_loop & ~last_pass)
        bits = self._register_bits
        last_group = delayed(m, "last_group", row[bits:] == command.last_row[bits:])
        coming = view(BUNDLE, Cat(words[64:96], Const(0, BUNDLE.size - 32)))
        last = coming.ends_routine & (~coming.ends_loop | last_pass) & last_group
        m.d.comb += assign(
            place,
            row=row,
            pass_number=pass_number,
            last_lane=Mux(last_pass, command.final_lane, command.last_lane),
            last=delayed(m, "last", (word == _WORDS - 2) & last, reset=True),
        )
        m.d.comb += self.commands.ready.eq(~active | place.last)
        with m.If(ending):
            m.d.sync += address.eq(address + 1)
            with m.If(flags.starts_loop):
                m.d.sync += loop.eq(address)
            with m.If(flags.ends_loop):
                m.d.sync += pass_number.eq(Mux(repeats, pass_number + 1, 0))
            with m.If(repeats):
                m.d.sync += address.eq(Mux(flags.starts_loop, address, loop))
            with m.Elif(flags.ends_routine):
                m.d.sync += [address.eq(command.routine), loop.eq(command.routine)]
                m.d.sync += row.eq(row + (1 << bits))
        with m.If(self.commands.ready):
            m.d.sync += active.eq(self.commands.valid)
        with m.If(fires(self.commands)):
            new = self.commands.payload
            m.d.sync += [command.eq(new), address.eq(new.routine), loop.eq(new.routine), row.eq(0)]

        item, late = tail.payload, delayed(m, "command", command)
        bundle = view(BUNDLE, Cat(words, self.rmem.read_data)[: BUNDLE.size])
        bases = [late.offsets[index] for index in range(len(ADDRESSES))]
        m.d.comb += tail.valid.eq(delayed(m, "ending", ending, reset=True))
        m.d.comb += assign(
            item.step,
            bundle=bundle,
            place=delayed(m, "place", place),
            scalars=late.scalars,
            offsets=Cat(select(bundle[name].base, bases) for name in TRANSFERS),
        )
        m.d.comb += assign(
            item,
            last_row=delayed(m, "last_row", Mux(last_group, command.last_row, -1)[:bits]),
            cause=Mux(delayed(m, "outside", outside), Cause.ADDRESS_OUT_OF_RANGE, 0),
            pc=late.pc,
        )
        return head

    def _locate(self, m: Module, bundles: Stream) -> Stream:
        """Repeats each bundle for its steps, and works out their addresses."""
        steps, number = new_stream("step", self._fetched), Signal(range(STEPS))
        old, new, bits = bundles.payload.step, steps.payload.step, exact_log2(self._pipes)
        row = wire(m, "row", old.place.row | number << bits)
        last_pipe, last_step = bundles.payload.last_row[:bits], bundles.payload.last_row[bits:]
        m.d.comb += steps.payload.eq(bundles.payload)
        m.d.comb += assign(
            new,
            live=number <= last_step,
            ends_row=1,
            last_pipe=Mux(number == last_step, last_pipe, self._pipes - 1),
        )
        m.d.comb += assign(new.place, row=row, last=old.place.last & number.all())
        for index, name in enumerate(TRANSFERS):
            transfer = old.bundle[name]
            units = row * transfer.row_stride + old.place.pass_number * transfer.pass_stride
            offset = wire(
                m, f"{name}_offset", old.offsets[index] + units.shift_left(exact_log2(self._size))
            )
            m.d.comb += new.offsets[index].eq(narrow_count(offset, self._shape.bits.vmem))
        m.d.comb += [steps.valid.eq(bundles.valid), bundles.ready.eq(steps.ready & number.all())]
        with m.If(fires(steps)):
            m.d.sync += number.eq(number + 1)
        return steps

    def _check(self, m: Module, steps: Stream) -> Stream:
        checked, step = new_stream("checking", self._fetched), steps.payload.step
        m.d.comb += [*handshake(steps, checked), checked.payload.eq(steps.payload)]
        bits, misaligned, outside = exact_log2(self._size), [], []
        for index, name in enumerate(TRANSFERS):
            offset, packing = step.offsets[index], step.bundle[name].packing
            moves = step.live & packing.any()
            stride = step.bundle[name].row_stride.shift_left(bits)
            last_pipe = step.last_pipe[: exact_log2(self._pipes)]
            places = offset | Mux(last_pipe.any(), stride, 0)
            crooked = [places[: bits + exact_log2(p.bytes or 1)].any() for p in Packing]
            misaligned.append(moves & select(packing, crooked))
            outside.append(moves & (offset + last_pipe * stride >= self._shape.vmem_bytes))
        with m.If(steps.payload.cause.any()):
            m.d.comb += checked.payload.cause.eq(steps.payload.cause)
        with m.Elif(self._undefined(step.bundle)):
            m.d.comb += checked.payload.cause.eq(Cause.ILLEGAL_INSTRUCTION)
        with m.Elif(any_of(misaligned)):
            m.d.comb += checked.payload.cause.eq(Cause.MISALIGNED_ADDRESS)
        with m.Elif(any_of(outside)):
            m.d.comb += checked.payload.cause.eq(Cause.ADDRESS_OUT_OF_RANGE)
        return checked

    def _undefined(self, bundle: View) -> Value:
        alus, transfers = (bundle.alu0, bundle.alu1), [bundle[name] for name in TRANSFERS]
        return any_of(
            [
                *(~x.op.matches(*legal_ops(n, self._shape.ops)) for n, x in enumerate(alus)),
                *(source > max(Source) for x in alus for source in (x.a, x.b)),
                *((x.packing > max(Packing)) | (x.base >= len(ADDRESSES)) for x in transfers),
                bundle.c > max(Source),
                bundle.cross > max(Cross),
            ]
        )
