"""Runs one bench: ``python -m tpugen.testbench mxu``."""

import argparse
import sys
from pathlib import Path

from tpugen.arch.chip_file import load_chip
from tpugen.arch.errors import TpugenError
from tpugen.testbench.runner import run_bench


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tpugen.testbench", description=__doc__)
    parser.add_argument("block")
    parser.add_argument("--chip", default="v5e")
    parser.add_argument("--size", type=int, default=4)
    parser.add_argument("--simulator", default="verilator")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--waves", action="store_true")
    parser.add_argument("--folder", type=Path, help="for the log, the JUnit report and the waves")
    args = parser.parse_args()
    try:
        result = run_bench(
            args.block,
            load_chip(args.chip, args.size),
            simulator=args.simulator,
            seed=args.seed,
            waves=args.waves,
            folder=args.folder,
        )
    except TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    print(*(f"passed  {name}" for name in result.passed), sep="\n")
    print(f"seed {args.seed}; results in {result.folder}\n{len(result.passed)} passed, 0 failed")
    return 0


sys.exit(main())
