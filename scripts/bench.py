"""Measures matmuls from HBM to HBM at size 16, on the RTL, against their targets."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import tpugen
from tpugen.cli.output import print_table
from tpugen.flow.cache import cached
from tpugen.flow.process import run_process
from tpugen.runtime.compare import compare
from tpugen.runtime.operands import random_operands

SIZE = 16
SCALE_SIM = "3.0.0"


@dataclass(frozen=True)
class Case:
    chip: str
    mxus: int
    dtype: str
    side: int
    least_utilization: float = 0.0
    most_cycles: int = sys.maxsize


CASES = (
    Case("v1", 1, "int8", 512, least_utilization=0.99),
    Case("v5e", 1, "bf16", 512, least_utilization=0.99),
    Case("v5e", 4, "int8", 512, least_utilization=0.96),
    Case("v5e", 4, "bf16", 512, least_utilization=0.96),
    Case("v1", 1, "int8", 64, most_cycles=1500),
)


def measure(case: Case) -> tuple[list[str], bool]:
    """A row of the table, and whether the target is met. The result must be bit-exact."""
    chip = tpugen.load_chip(case.chip, SIZE, {"mxus": case.mxus})
    a, b = random_operands(chip, case.side, case.side, case.side, case.dtype)
    with tpugen.Device(chip, backend="verilator") as device:
        result = device.matmul(a, b)
    compare({"c": result}, {"c": tpugen.Device(chip, backend="model").matmul(a, b)})
    stats = device.stats
    assert stats.cycles and stats.mxu_utilization
    met = stats.mxu_utilization >= case.least_utilization and stats.cycles <= case.most_cycles
    target = (
        f"{case.least_utilization:.0%}"
        if case.least_utilization
        else f"{case.most_cycles:,} cycles"
    )
    row = [case.chip, str(case.mxus), case.dtype, "x".join([str(case.side)] * 3)]
    row += [
        f"{stats.cycles:,}",
        f"{stats.mxu_utilization:.2%}",
        f"{target}: {'met' if met else 'MISSED'}",
    ]
    return [*row, f"{stats.cycles / stats.sim_seconds:,.0f}"], met


def scale_sim(side: int) -> int:
    """SCALE-Sim's compute cycles for the same matmul on a weight-stationary array of this size."""

    def install(
        folder: Path,
    ) -> None:  # it needs an old NumPy, so it gets an environment of its own
        log = folder / "install.log"
        run_process([sys.executable, "-m", "venv", "venv"], log=log)
        packages = [f"scalesim=={SCALE_SIM}", "numpy==1.26.4"]
        run_process([folder / "venv/bin/python", "-m", "pip", "install", *packages], log=log)

    home = cached("tools", f"scalesim-{SCALE_SIM}", "installing SCALE-Sim", install).path
    folder = Path("build", "scalesim").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "matmul.csv").write_text(f"Layer,M,N,K,\nmatmul,{side},{side},{side},\n")
    (folder / "layout.csv").write_text("Layer,\n")
    script = Path(__file__).with_name("scalesim.cfg").absolute()
    arguments = [
        "-c",
        os.fspath(script),
        "-t",
        "matmul.csv",
        "-l",
        "layout.csv",
        "-p",
        ".",
        "-i",
        "gemm",
    ]
    run_process(
        [home / "venv/bin/python", "-m", "scalesim.scale", *arguments], log=folder / "run.log"
    )
    heading, row = (folder / "run" / "COMPUTE_REPORT.csv").read_text().splitlines()[:2]
    report = dict(zip(map(str.strip, heading.split(",")), row.split(","), strict=False))
    return int(report["Total Cycles"]) - int(report["Stall Cycles"])


def main() -> int:
    try:
        rows, verdicts = zip(*map(measure, CASES), strict=True)
        heading = ["chip", "MXUs", "type", "MxKxN", "cycles", "utilisation", "target", "cycles/s"]
        print_table([heading, *rows])
        print(f"\nSCALE-Sim {SCALE_SIM}, 64x64x64, compute alone: {scale_sim(64):,} cycles")
    except tpugen.TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
