"""Replays one random program, with waves."""

import argparse
import sys
from pathlib import Path

from tpugen.arch.chip_file import load_chip
from tpugen.arch.errors import TpugenError
from tpugen.runtime.backends.verilator import Simulator
from tpugen.testbench.programs.trials import draw_trial, run_trial

_FOLDER = Path("build", "replay")


def main() -> int:
    parser = argparse.ArgumentParser("python -m tpugen.testbench.programs", description=__doc__)
    parser.add_argument("chip")
    parser.add_argument("--size", type=int)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    try:
        chip = load_chip(args.chip, args.size)
        _FOLDER.mkdir(parents=True, exist_ok=True)
        (_FOLDER / "program.s").write_text(draw_trial(chip, args.seed).case.source)
        print(f"The program, and each chip's waves, go to {_FOLDER}")
        simulator = Simulator(chip, waves=True, fast=True)
        stats = run_trial(chip, args.seed, simulator, output=lambda n: _FOLDER / f"chip{n}.fst")
    except TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    print(f"seed {args.seed} matches the model, after {stats.cycles:,} cycles")
    return 0


sys.exit(main())
