"""An open generator of TPU-style accelerators.

The names here, in ``lang``, ``ops``, ``rtl``, ``jax``, ``torch``, ``llm``, ``litex``,
``onnx_backend`` and ``testbench`` are the public interface. Every other module is private.
"""

import importlib as _importlib
from types import ModuleType as _ModuleType

from tpugen.analysis.jitted import estimate
from tpugen.analysis.report import save_report
from tpugen.analysis.runs import energy_of
from tpugen.analysis.trace import save_trace
from tpugen.analysis.tuning import tune
from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.commands import Queue
from tpugen.arch.errors import (
    ChipFault,
    HazardError,
    InputError,
    MismatchError,
    ToolError,
    TpugenError,
)
from tpugen.arch.planner import Plan, load_plan, plan_slice
from tpugen.kernels import lang, ops
from tpugen.kernels.formats.assembler import assemble
from tpugen.kernels.formats.disassembler import disassemble
from tpugen.kernels.formats.elf import load_program, to_elf
from tpugen.kernels.lang.builder import KernelBuilder
from tpugen.kernels.program import Program
from tpugen.runtime.arrays import DeviceArray
from tpugen.runtime.backends.base import SimulatedHbm
from tpugen.runtime.device import Device
from tpugen.runtime.executable import Executable
from tpugen.runtime.pod.pod import Pod
from tpugen.runtime.pod.wires import SimulatedWires
from tpugen.runtime.stats import PodStats, Stats

__all__ = [
    "Chip",
    "ChipFault",
    "Device",
    "DeviceArray",
    "Executable",
    "HazardError",
    "InputError",
    "KernelBuilder",
    "MismatchError",
    "Plan",
    "Pod",
    "PodStats",
    "Program",
    "Queue",
    "SimulatedHbm",
    "SimulatedWires",
    "Stats",
    "ToolError",
    "TpugenError",
    "assemble",
    "disassemble",
    "energy_of",
    "estimate",
    "lang",
    "load_chip",
    "load_plan",
    "load_program",
    "ops",
    "plan_slice",
    "save_report",
    "save_trace",
    "to_elf",
    "tune",
]


def __getattr__(name: str) -> _ModuleType:
    """Modules that are slow to import, or need an extra, are imported at their first use."""
    if name in ("jax", "litex", "llm", "onnx_backend", "rtl", "testbench", "torch"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
