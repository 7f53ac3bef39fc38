"""Prints one random graph, and runs it through both front ends."""

import argparse

from tpugen.runtime.device import Device
from tpugen.testbench.exits import exit_on_error
from tpugen.testbench.graphs.trials import FRONT_ENDS, draw_graph, run_trial


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser("python -m tpugen.testbench.graphs", description=__doc__)
    parser.add_argument("chip")
    parser.add_argument("--size", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", default="model", help="any other must match the model's bits")
    args = parser.parse_args()
    with Device(args.chip, args.size, args.backend) as device:
        print(draw_graph(device.chip, args.seed))
        for front_end in FRONT_ENDS:
            run_trial(device, args.seed, front_end)
            print(f"seed {args.seed} is right through {front_end}")


main()
