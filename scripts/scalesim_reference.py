"""Runs SCALE-Sim, as a yardstick for the benchmarks."""

import sys
from pathlib import Path

from tpugen.flow.cache import Kind, cached
from tpugen.flow.process import run_process
from tpugen.flow.tools import tool_key

VERSION = "3.0.0"


def compute_cycles(side: int) -> int:
    """The cycles, without stalls, for a cube of ``side`` on the array in ``scalesim.cfg``."""

    def install(folder: Path) -> None:
        """It needs an old NumPy, so it gets an environment of its own."""
        log = folder / "install.log"
        run_process([sys.executable, "-m", "venv", "venv"], log=log)
        packages = [f"scalesim=={VERSION}", "numpy==1.26.4"]
        run_process([folder / "venv/bin/python", "-m", "pip", "install", *packages], log=log)

    home = cached(Kind.TOOLS, tool_key("scalesim", VERSION), "installing SCALE-Sim", install).path
    folder = Path("build", "scalesim").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "matmul.csv").write_text(f"Layer,M,N,K,\nmatmul,{side},{side},{side},\n")
    (folder / "layout.csv").write_text("Layer,\n")
    script = Path(__file__).with_name("scalesim.cfg").absolute()
    arguments = ["-c", script, "-t", "matmul.csv", "-l", "layout.csv", "-p", ".", "-i", "gemm"]
    run_process(
        [home / "venv/bin/python", "-m", "scalesim.scale", *arguments], log=folder / "run.log"
    )
    heading, row = (folder / "run" / "COMPUTE_REPORT.csv").read_text().splitlines()[:2]
    report = dict(zip(map(str.strip, heading.split(",")), row.split(","), strict=False))
    return int(report["Total Cycles"]) - int(report["Stall Cycles"])
