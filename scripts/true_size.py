"""Builds a whole chip at its true size, and fills its arrays in each of its types.

Every MXU of every core takes two whole tiles, the second through its shadow weights. Each result
must match the golden model bit for bit.
"""

import argparse
import resource
import sys

import numpy as np

import tpugen
from tpugen.flow.export import export
from tpugen.runtime.compare import compare
from tpugen.testbench.exits import exit_on_error
from tpugen.testbench.stimulus import kinds, operands


def _peak_memory(who: int) -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(who).ru_maxrss * unit / 1e9:.2f} GB"


def fill_the_arrays(device: tpugen.Device) -> None:
    chip, random = device.chip, np.random.default_rng(0)
    model = tpugen.Device(chip, backend="model")
    for format in chip.rates:
        family = [dtype for dtype in chip.dtypes if dtype.format is format]
        dtype, other = family[0], family[-1]  # of a format's two types, one for each operand
        shape = (chip.size, 2 * chip.tile_depth(format), chip.cores * chip.columns)
        a, b = operands(random, kinds(dtype)[0], shape, dtype, other)
        name = f"{dtype.name} by {other.name}"
        compare({name: device.matmul(a, b)}, {name: model.matmul(a, b)})

        stats = device.stats
        shares = {core[f"macs_{format.name}"] for core in stats.core_counters}
        if shares != {stats.macs // chip.cores}:
            raise tpugen.MismatchError(f"the cores did not share {name} evenly: {shares}")
        if stats.build_seconds:
            largest = _peak_memory(resource.RUSAGE_CHILDREN)
            print(f"build   {stats.build_seconds:.0f} s; its largest process took {largest}")
        print(
            f"{name}, {'x'.join(map(str, shape))}: bit-exact, "
            f"{stats.cycles:,} cycles in {stats.sim_seconds:.1f} s",
            flush=True,
        )


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chip")
    with tpugen.Device(parser.parse_args().chip, backend="fast") as device:
        design = export(device.chip)
        text = f"{sum(path.stat().st_size for path in design.sources) / 1e6:.1f} MB of Verilog"
        cost = f"{design.seconds:.0f} s and {_peak_memory(resource.RUSAGE_SELF)}"
        print(f"export  {text}, {f'in {cost}' if design.seconds else 'cached'}", flush=True)
        fill_the_arrays(device)
        print(f"memory  {_peak_memory(resource.RUSAGE_SELF)}, for the simulator and the model")


if __name__ == "__main__":
    main()
