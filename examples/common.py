"""What the examples share: their data, their command line, and the check against the model."""

import argparse
import sys
from collections.abc import Callable, Mapping

import numpy as np

import tpugen

Half = tuple[np.ndarray, np.ndarray]


def digits() -> tuple[Half, Half]:
    """Images of 64 pixels from 0 to 16, and their digits: half to learn from, half to test."""
    from sklearn.datasets import load_digits  # slow to import, and not every example needs it

    pixels, labels = (np.asarray(array) for array in load_digits(return_X_y=True))
    images = pixels.astype(np.uint8)
    return (images[::2], labels[::2]), (images[1::2], labels[1::2])


def run_checked(
    device: tpugen.Device, program: tpugen.Program, inputs: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Runs a program, prints what it took, and fails unless the model gives the same bits."""
    outputs = device.execute(program, inputs, max_cycles=10**8)
    chip, stats = device.chip, device.stats
    print(f"chip         {chip.name} at size {chip.size}, on {device.backend}")
    if stats.cycles is not None:
        print(f"cycles       {stats.cycles:,}")
        print(f"utilisation  {stats.mxu_utilization:.1%} of {chip.cores * chip.mxus} MXU(s)")
        golden = tpugen.Device(chip, backend="model").execute(program, inputs)
        if any(outputs[name].tobytes() != array.tobytes() for name, array in golden.items()):
            raise tpugen.MismatchError("the RTL differs from the golden model")
        print("check        bit-exact against the golden model")
    return outputs


def run_example(
    example: Callable[[tpugen.Device], None],
    description: str | None,
    chip: str = "v5e",
    side: str = "8",
    hbm: tpugen.SimulatedHbm | None = None,
) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("chip", nargs="?", default=chip)
    parser.add_argument("--size", default=side, help="the array's side, or 'full'")
    parser.add_argument("--backend")
    parser.add_argument("--waves", help="an FST file to write")
    args = parser.parse_args()
    size = {} if args.size == "full" else {"size": args.size}
    try:
        with tpugen.Device(
            args.chip, None, args.backend, size, hbm=hbm, waves=args.waves
        ) as device:
            example(device)
    except tpugen.TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    return 0
