"""What the examples share: their data, their command line, and the check against the model."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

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
    report(device, outputs, lambda: golden_model(device).execute(program, inputs))
    return outputs


def run_model_checked(
    device: tpugen.Device, model: Any, inputs: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The same for an ONNX model."""
    outputs = device.run(model, inputs)
    report(device, outputs, lambda: golden_model(device).run(model, inputs))
    return outputs


def golden_model(device: tpugen.Device) -> tpugen.Device:
    return tpugen.Device(device.chip, backend="model")


def report(
    device: tpugen.Device,
    outputs: Mapping[str, np.ndarray],
    golden: Callable[[], Mapping[str, np.ndarray]],
) -> None:
    """Prints what the last run took. On the RTL, it fails unless ``golden`` gives the same bits."""
    chip, stats = device.chip, device.stats
    print(f"chip         {chip.name} at size {chip.size}, on {device.backend}")
    if stats.cycles is not None:
        print(f"cycles       {stats.cycles:,}")
        if chip.counters:
            print(f"utilisation  {stats.mxu_utilization:.1%} of {chip.cores * chip.mxus} MXU(s)")
        _compare(outputs, golden())
        print("check        bit-exact against the golden model")


def run_checked_on_pod(
    pod: tpugen.Pod, program: tpugen.Program, inputs: Sequence[Mapping[str, np.ndarray]]
) -> list[dict[str, np.ndarray]]:
    """The same for a pod, with inputs and outputs for each chip."""
    outputs, chip, topology = pod.execute(program, inputs, max_cycles=10**8), pod.chip, pod.topology
    print(f"pod          {topology} of {chip.name} at size {chip.size}, on {pod.backend}")
    if pod.stats.cycles is not None:
        print(f"cycles       {pod.stats.cycles:,}")
        print(f"sent         {pod.stats.counters['sent_bytes']:,} bytes")
        model = tpugen.Pod(chip, topology.extents or 1, backend="model", topology=topology.kind)
        for own, golden in zip(
            outputs, model.execute(program, inputs, max_cycles=10**8), strict=True
        ):
            _compare(own, golden)
        print("check        bit-exact against the golden model")
    return outputs


def _compare(outputs: Mapping[str, np.ndarray], golden: Mapping[str, np.ndarray]) -> None:
    if any(outputs[name].tobytes() != array.tobytes() for name, array in golden.items()):
        raise tpugen.MismatchError("the RTL differs from the golden model")


def run_example(
    example: Callable[..., None],
    description: str | None,
    chip: str = "v5e",
    side: str = "8",
    hbm: tpugen.SimulatedHbm | None = None,
    **options: Mapping[str, Any],
) -> int:
    """``options`` are the example's own, as argparse takes them. It gets each by name."""
    parser = _parser(description, chip, side)
    for name, settings in options.items():
        parser.add_argument(f"--{name}", **settings)
    parser.add_argument("--waves", help="an FST file to write")
    args = parser.parse_args()
    size = {} if args.size == "full" else {"size": args.size}
    return _run(
        partial(example, **{name: getattr(args, name) for name in options}),
        lambda: tpugen.Device(args.chip, None, args.backend, size, hbm=hbm, waves=args.waves),
    )


def run_pod_example(
    example: Callable[[tpugen.Pod], None],
    description: str | None,
    shape: str,
    chip: str = "v5e",
    side: str = "8",
) -> int:
    parser = _parser(description, chip, side)
    parser.add_argument("--shape", default=shape, help="the pod's, such as 2x2")
    args = parser.parse_args()
    size = {} if args.size == "full" else {"size": args.size}
    return _run(example, lambda: tpugen.Pod(args.chip, args.shape, None, args.backend, size))


def _parser(description: str | None, chip: str, side: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("chip", nargs="?", default=chip)
    parser.add_argument("--size", default=side, help="the array's side, or 'full'")
    parser.add_argument("--backend")
    return parser


def _run(example: Callable[[Any], None], make: Callable[[], tpugen.Device | tpugen.Pod]) -> int:
    try:
        with make() as simulated:
            example(simulated)
    except tpugen.TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    return 0
