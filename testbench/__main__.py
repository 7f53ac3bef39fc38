"""Runs one bench: ``python -m tpugen.testbench mxu``."""

import argparse
from pathlib import Path

from tpugen.arch.chip_file import load_chip
from tpugen.testbench.exits import exit_on_error
from tpugen.testbench.runner import run_bench


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tpugen.testbench", description=__doc__)
    parser.add_argument("block")
    parser.add_argument("--chip", default="v5e")
    parser.add_argument("--size", type=int, default=4)
    parser.add_argument("--simulator", default="verilator")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--waves", action="store_true")
    parser.add_argument("--folder", type=Path, help="for the log, the JUnit report and the waves")
    args = parser.parse_args()
    result = run_bench(
        args.block,
        load_chip(args.chip, args.size),
        simulator=args.simulator,
        seed=args.seed,
        waves=args.waves,
        folder=args.folder,
    )
    print(*(f"passed  {name}" for name in result.passed), sep="\n")
    print(f"seed {args.seed}; results in {result.folder}\n{len(result.passed)} passed, 0 failed")


main()
