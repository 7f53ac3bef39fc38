"""The ULX3S's top module under Verilator, behind a pseudo-terminal."""

import os
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tpugen.arch.board import BIT_CYCLES
from tpugen.arch.chip_file import ChipSpec, load_chip
from tpugen.flow import verilator
from tpugen.flow.export import export
from tpugen.flow.process import start_process
from tpugen.rtl.boards import ulx3s

# The one part that is not as on the board. Simulated time has no unit, so it need not multiply.
_PLL = b"""
module EHXPLLL #(
    parameter CLKI_DIV = 1, CLKFB_DIV = 1, CLKOP_DIV = 1, CLKOP_CPHASE = 0, CLKOP_ENABLE = "",
    FEEDBK_PATH = ""
) (input CLKI, CLKFB, RST, STDBY, output CLKOP, LOCK);
  assign {CLKOP, LOCK} = {CLKI, 1'b1};
endmodule
"""


@contextmanager
def simulated_board(chip: ChipSpec) -> Iterator[str]:
    """Runs what ``tpugen board`` builds, and gives the name of its serial port."""
    chip = load_chip(chip)
    design = export(chip, "board")
    top, text = ulx3s.top(design.top)
    sources = [*design.sources, design.waivers, Path(__file__).with_suffix(".cpp")]
    files = {path.name: path.read_bytes() for path in sources}
    files |= {f"{top}.v": text.encode(), "pll.v": _PLL}
    control, flags = verilator.compile_tiles_once(design)
    what = f"compiling the board for {chip.name} with Verilator"
    built = verilator.compile_model(top, files | control, flags, what=what, optimise="-O1")
    with ExitStack() as stack:
        board_end, host_end = os.openpty()
        stack.callback(os.close, board_end)
        stack.callback(os.close, host_end)
        tty.setraw(host_end)
        log = Path(stack.enter_context(TemporaryDirectory()), "board.log")
        command = [built.path / verilator.PRODUCT, str(board_end), str(BIT_CYCLES)]
        stack.callback(start_process(command, log=log, pass_fds=[board_end]).end)
        yield os.ttyname(host_end)
