"""First-in, first-out queues in RAM."""

from amaranth import Module, Shape, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tpugen.rtl.common import parameters
from tpugen.rtl.common.logic import assign, up_down_counter
from tpugen.rtl.common.ram import Ram
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import ShapeLike, Stream


class Fifo(wiring.Component):
    """Holds ``depth`` items, a power of two. Latency two cycles; one item per cycle each way.

    ``tail.ready`` and ``head.valid`` come straight from registers.

    Ports:
        tail: Items that join the queue.
        head: The oldest item.
    """

    tail: Stream
    head: Stream

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        parameters.power_of_two("depth", depth, 2)
        self._width, self._depth = Shape.cast(shape).width, depth
        items = stream.Signature(shape)
        super().__init__({"tail": In(items), "head": Out(items)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(width=self._width, depth=self._depth)
        bits = exact_log2(self._depth)
        push, pop = fires(self.tail), fires(self.head)
        level = up_down_counter(m, "level", self._depth, up=push, down=pop)
        write_at = Signal(bits)
        read_at = Signal(bits)

        # The RAM's read register is the head, so the pointers can only meet when the rest is empty.
        m.d.comb += assign(
            ram,
            write_enable=push,
            write_address=write_at,
            write_data=self.tail.payload,
            read_enable=(read_at != write_at) & (self.head.ready | ~self.head.valid),
            read_address=read_at,
        )
        m.d.comb += [self.tail.ready.eq(~level[bits]), self.head.payload.eq(ram.read_data)]
        with m.If(push):
            m.d.sync += write_at.eq(write_at + 1)
        with m.If(ram.read_enable):
            m.d.sync += [read_at.eq(read_at + 1), self.head.valid.eq(1)]
        with m.Elif(self.head.ready):
            m.d.sync += self.head.valid.eq(0)
        return m


def add_fifo(m: Module, name: str, shape: ShapeLike, depth: int) -> Fifo:
    m.submodules[name] = fifo = Fifo(shape, depth)
    return fifo


def answer_queue(m: Module, name: str, answers: Stream, *, asked: Value) -> tuple[Stream, Value]:
    """Lets a RAM, which cannot stall, feed the stream ``answers``, which can.

    Returns the stream to write each answer into, and a bit that says whether another question may
    be ``asked``. That reserves its room, so the returned stream is always ready.
    """
    depth = 8
    fifo = add_fifo(m, name, answers.payload.shape(), depth)
    reserved = up_down_counter(m, f"{name}_reserved", depth, up=asked, down=fires(answers))
    m.d.comb += [
        answers.payload.eq(fifo.head.payload),
        answers.valid.eq(fifo.head.valid),
        fifo.head.ready.eq(answers.ready),
    ]
    return fifo.tail, ~reserved[-1]
