"""Runs a small neural network on scikit-learn's handwritten digits, as one program on the RTL.

The network is fitted on half of the images, on the host. The chip then classifies the other half:
in bf16 with a softmax if it has floats, and in int8 if it does not.
"""

import sys
import warnings

import numpy as np
from common import digits, run_checked, run_example
from sklearn.neural_network import MLPClassifier

import tpugen
from tpugen import lang as tl
from tpugen import ops

HIDDEN = 32
Weights = list[np.ndarray]


def fit(images: np.ndarray, labels: np.ndarray) -> Weights:
    network = MLPClassifier((HIDDEN,), max_iter=60, learning_rate_init=0.005, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # it is good long before it has converged
        network.fit(images / 16, labels)
    (w1, w2), (b1, b2) = network.coefs_, network.intercepts_
    return [np.asarray(w, np.float32) for w in (w1 / 16, b1, w2, b2)]


def in_bf16(p: tl.ProgramBuilder, count: int, weights: Weights) -> tl.Tensor:
    w1, b1, w2, b2 = map(p.constant, weights)
    images = p.input("images", "bf16", (count, 64))
    hidden = ops.matmul(
        p, images, w1, epilogue=lambda x, b: tl.relu(x + b), extras=[b1], dtype="bf16"
    )
    return ops.softmax(p, ops.matmul(p, hidden, w2, epilogue=lambda x, b: x + b, extras=[b2]))


def in_int8(p: tl.ProgramBuilder, count: int, weights: Weights, sample: np.ndarray) -> tl.Tensor:
    """Each tensor is an integer times a scale. ``sample`` shows the range of the hidden layer."""
    w1, b1, w2, b2 = weights
    scale1, scale2 = np.abs(w1).max() / 127, np.abs(w2).max() / 127
    hidden_scale = (sample @ w1 + b1).max() / 255
    multiplier = round(scale1 / hidden_scale * 2**24)

    def quantised(x: np.ndarray, scale: float, dtype: type) -> tl.Tensor:
        return p.constant(np.rint(x / scale).astype(dtype))

    def activate(sums: tl.Array, bias: tl.Array) -> tl.Array:
        return tl.requantize(sums + bias, multiplier, 24).astype("uint8", saturate=True)  # and ReLU

    images, bias1 = p.input("images", "uint8", (count, 64)), quantised(b1, scale1, np.int32)
    hidden = ops.matmul(
        p, images, quantised(w1, scale1, np.int8), epilogue=activate, extras=[bias1], dtype="uint8"
    )
    bias2 = quantised(b2, scale2 * hidden_scale, np.int32)
    return ops.matmul(
        p, hidden, quantised(w2, scale2, np.int8), epilogue=lambda x, b: x + b, extras=[bias2]
    )


def classify(device: tpugen.Device) -> None:
    (known, known_labels), (images, labels) = digits()
    weights = w1, b1, w2, b2 = fit(known, known_labels)
    reference = (np.maximum(images.astype(np.float32) @ w1 + b1, 0) @ w2 + b2).argmax(axis=1)

    p, floats = tl.ProgramBuilder(device.chip), device.chip.has_floats
    scores = in_bf16(p, len(images), weights) if floats else in_int8(p, len(images), weights, known)
    ops.argmax(p, scores, p.output("digits", "int32", (len(images),)))
    answers = run_checked(device, p.build(), {"images": images})["digits"]
    print(
        f"accuracy     {np.mean(answers == labels):.2%} of {len(labels)} held-out digits in "
        f"{'bf16' if floats else 'int8'} ({np.mean(reference == labels):.2%} in NumPy's fp32)"
    )


if __name__ == "__main__":
    sys.exit(run_example(classify, __doc__))
