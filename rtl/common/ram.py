"""The RAM that every memory, queue and delay line is made of."""

from amaranth import Instance, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from tpugen.rtl.common import parameters
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.sharing import Exporter


class Ram(wiring.Component):
    """``depth`` words of ``width`` bits, with one read and one write in each cycle.

    A word is written in ``lanes`` equal parts. A lane that is read while it is written is
    undefined, and so is all that has not been written.

    Ports:
        write_enable: A bit for each lane that is written.
        write_address: The word to write.
        write_data: What the enabled lanes become.
        read_enable: Reads a word.
        read_address: The word to read.
        read_data: That word, from the next cycle until the next read.
    """

    write_enable: Signal
    write_address: Signal
    write_data: Signal
    read_enable: Signal
    read_address: Signal
    read_data: Signal

    def __init__(self, *, width: int, depth: int, lanes: int = 1) -> None:
        parameters.count("lanes", lanes)
        parameters.multiple("width", width, "lanes", lanes)
        parameters.count("depth", depth)
        self.width, self.depth, self.lanes = width, depth, lanes
        address = max(ceil_log2(depth), 1)
        super().__init__(
            {
                "write_enable": In(lanes),
                "write_address": In(address),
                "write_data": In(width),
                "read_enable": In(1),
                "read_address": In(address),
                "read_data": Out(width),
            }
        )

    def elaborate(self, platform: object) -> Module | Instance:
        if isinstance(platform, Exporter):
            return platform.substitute(self)
        m = Module()
        m.submodules.words = words = Memory(shape=self.width, depth=self.depth, init=[])
        write, read = words.write_port(granularity=self.width // self.lanes), words.read_port()
        m.d.comb += assign(
            write, en=self.write_enable, addr=self.write_address, data=self.write_data
        )
        m.d.comb += assign(read, en=self.read_enable, addr=self.read_address)
        m.d.comb += self.read_data.eq(read.data)
        return m
