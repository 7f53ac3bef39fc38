"""cocotb benches for the exported Verilog, and the parts that they are made of."""

from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.row_memory import RowMemory
from tpugen.testbench.runner import BenchResult, run_bench
from tpugen.testbench.simulated_board import simulated_board
from tpugen.testbench.streams import StreamDriver, StreamMonitor

__all__ = [
    "Bench",
    "BenchResult",
    "RowMemory",
    "StreamDriver",
    "StreamMonitor",
    "run_bench",
    "scenario",
    "simulated_board",
]
