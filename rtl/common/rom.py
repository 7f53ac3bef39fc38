"""A table of constants."""

from collections.abc import Sequence

from amaranth import Instance, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.sharing import Exporter


class Rom(wiring.Component):
    """A table of constant words, which is read in one cycle. Past its end it is zero.

    Ports:
        enable: Reads a word.
        address: The word to read.
        word: That word, from the next cycle until the next read.
    """

    enable: Signal
    address: Signal
    word: Signal

    def __init__(self, name: str, words: Sequence[int], *, width: int) -> None:
        self.name, self.words = name, words
        super().__init__(
            {"enable": In(1), "address": In(ceil_log2(len(words))), "word": Out(width)}
        )

    def elaborate(self, platform: object) -> Module | Instance:
        if isinstance(platform, Exporter):
            return platform.substitute(self)
        m = Module()
        table = Memory(shape=len(self.word), depth=1 << len(self.address), init=self.words)
        m.submodules.table, read = table, table.read_port()
        m.d.comb += [*assign(read, en=self.enable, addr=self.address), self.word.eq(read.data)]
        return m
