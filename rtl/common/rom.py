"""A table of constants."""

from collections.abc import Sequence

from amaranth import ClockSignal, Instance, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from tpugen.rtl.common.library import Library


class Rom(wiring.Component):
    """``word`` is ``words[address]`` a cycle after ``enable``, and holds. Past the end it is zero.

    It is written as a ``case``, which an FPGA's tools put in block RAM, and an ASIC's in gates.
    """

    enable: Signal
    address: Signal
    word: Signal

    def __init__(self, name: str, words: Sequence[int], *, width: int) -> None:
        self._name, self._words = name, words
        super().__init__(
            {"enable": In(1), "address": In(ceil_log2(len(words))), "word": Out(width)}
        )

    def elaborate(self, platform: Library) -> Instance:
        module, bits, width = f"{platform.prefix}_{self._name}", len(self.address), len(self.word)
        cases = [f"{bits}'d{n}: word <= {width}'h{word:x};" for n, word in enumerate(self._words)]
        lines = [
            f"module {module} (",
            f"    input clk, input enable, input [{bits - 1}:0] address,",
            f"    output reg [{width - 1}:0] word",
            ");",
            "  always @(posedge clk)",
            "    if (enable)",
            "      case (address)",
            *(f"        {case}" for case in (*cases, "default: word <= 0;")),
            "      endcase",
            "endmodule",
        ]
        platform.verilog[module] = "".join(f"{line}\n" for line in lines)
        ports = {"i_enable": self.enable, "i_address": self.address, "o_word": self.word}
        return Instance(module, i_clk=ClockSignal(), **ports)
