"""Classifies scikit-learn's handwritten digits on the RTL.

A linear classifier is fitted on half of the images. The chip then scores the other half in one
int8 matmul, or in bf16 if it has no int8, and each image's digit is the one that scores highest.
"""

import argparse
import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import tpugen

BRIGHTEST = 16


def fit(images: np.ndarray, digits: np.ndarray) -> np.ndarray:
    """A weight for each feature and digit."""
    return (
        LogisticRegression(fit_intercept=False, C=0.01, max_iter=1000).fit(images, digits).coef_.T
    )


def classify(device: tpugen.Device) -> bool:
    """Prints the figures, and returns whether the chip matched the golden model."""
    pixels, digits = (np.asarray(array) for array in load_digits(return_X_y=True))
    # The first pixel is blank in every image, so a constant there gives each digit its bias.
    images = pixels.astype(np.uint8)
    images[:, 0] = BRIGHTEST
    weights = fit(images[::2], digits[::2])
    images, digits = images[1::2], digits[1::2]
    reference = np.mean((images @ weights).argmax(axis=1) == digits)

    dtype = "bf16"
    if device.chip.formats["int8"]:
        dtype = "uint8,int8"
        weights = np.round(weights * 127 / np.abs(weights).max()).astype(np.int8)
    scores = device.matmul(images, weights, dtype)
    golden = tpugen.Device(device.chip, backend="model").matmul(images, weights, dtype)
    exact = scores.tobytes() == golden.tobytes()

    chip, stats = device.chip, device.stats
    accuracy = np.mean(scores.argmax(axis=1) == digits)
    print(f"chip         {chip.name} at size {chip.size}, {dtype}, on {device.backend}")
    print(
        f"accuracy     {accuracy:.2%} of {len(digits)} held-out digits ({reference:.2%} in float64)"
    )
    if stats.cycles is not None:
        print(f"cycles       {stats.cycles:,}")
        print(f"utilisation  {stats.mxu_utilization:.1%} of {chip.cores * chip.mxus} MXU(s)")
        print(f"check        {'bit-exact against' if exact else 'DIFFERS from'} the golden model")
    return exact


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chip", nargs="?", default="v5e")
    parser.add_argument("--size", default="8", help="the array's side, or 'full'")
    parser.add_argument("--backend")
    parser.add_argument("--waves", help="an FST file to write")
    args = parser.parse_args()
    size = {} if args.size == "full" else {"size": args.size}
    try:
        with tpugen.Device(
            args.chip, backend=args.backend, overrides=size, waves=args.waves
        ) as device:
            return 0 if classify(device) else 1
    except tpugen.TpugenError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status


if __name__ == "__main__":
    sys.exit(main())
