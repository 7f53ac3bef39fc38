"""Trains a small neural network on handwritten digits, as one program on the RTL.

The host supplies centred images and random first weights. The forward pass, the backward pass,
SGD and the final test on held-out images all run on the chip.
"""

import sys

import numpy as np
from common import Half, digits, run_checked, run_example

import tpugen
from tpugen import lang as tl
from tpugen import ops

HIDDEN, BATCH, EPOCHS, LEARNING_RATE = 32, 32, 5, 0.5


def forward(p: tl.ProgramBuilder, x: tl.Tensor, weights: list[tl.Tensor]) -> list[tl.Tensor]:
    w1, b1, w2, b2 = weights
    hidden = ops.matmul(p, x, w1, epilogue=lambda x, b: tl.relu(x + b), extras=[b1], dtype="bf16")
    return [hidden, ops.matmul(p, hidden, w2, epilogue=lambda x, b: x + b, extras=[b2])]


def descend(
    p: tl.ProgramBuilder, w: tl.Tensor, b: tl.Tensor, x: tl.Tensor, error: tl.Tensor
) -> None:
    """One layer's step of SGD, in place, from its input and the gradient at its output."""

    def body(x: tl.Ref, error: tl.Ref, w: tl.Ref, b: tl.Ref, new_w: tl.Ref, new_b: tl.Ref) -> None:
        new_w[...] = w[...] - tl.dot(tl.transpose(x[...]), error[...]) * LEARNING_RATE
        new_b[...] = b[...] - error[...].sum(axis=0) * LEARNING_RATE

    p.call(body, inputs=[x, error, w, b], outputs=[w, b])


def backward(
    p: tl.ProgramBuilder, x: tl.Tensor, labels: tl.Tensor, weights: list[tl.Tensor]
) -> list[tuple[tl.Tensor, tl.Tensor]]:
    """Each layer's input, and the gradient at its output."""
    hidden, logits = forward(p, x, weights)

    def cross_entropy_gradient(logits: tl.Ref, labels: tl.Ref, out: tl.Ref) -> None:
        odds = tl.exp(logits[...] - logits[...].max())
        right = tl.iota(logits.columns, 1) == labels[...]
        out[...] = (odds / odds.sum() - right.astype("float32")) / BATCH

    def through_relu(error: tl.Array, hidden: tl.Array) -> tl.Array:
        return tl.where(hidden > 0, error, 0)

    error2 = p.temporary("bf16", logits.shape)
    p.call(cross_entropy_gradient, inputs=[logits, labels], outputs=[error2])
    error1 = ops.matmul(
        p,
        error2,
        weights[2],
        transpose_b=True,
        epilogue=through_relu,
        extras=[hidden],
        dtype="bf16",
    )
    return [(x, error1), (hidden, error2)]


def step(p: tl.ProgramBuilder, x: tl.Tensor, labels: tl.Tensor, weights: list[tl.Tensor]) -> None:
    first, second = backward(p, x, labels, weights)
    descend(p, weights[2], weights[3], *second)
    descend(p, weights[0], weights[1], *first)


def prepare() -> tuple[dict[str, np.ndarray], Half, Half]:
    """The first weights, the shuffled batches, and the held-out images."""
    (images, labels), (held_out, held_out_labels) = digits()
    mean = images.mean(axis=0)
    images, held_out = (images - mean) / 16, (held_out - mean) / 16
    random, batches = np.random.default_rng(0), len(images) // BATCH
    order = random.permutation(len(images))[: batches * BATCH].reshape(batches, BATCH)
    start = {"w1": random.normal(0, 0.18, (64, HIDDEN)), "b1": np.zeros((1, HIDDEN))}
    start |= {"w2": random.normal(0, 0.18, (HIDDEN, 10)), "b2": np.zeros((1, 10))}
    return start, (images[order], labels[order, None]), (held_out, held_out_labels)


def train(device: tpugen.Device) -> None:
    start, (images, labels), (held_out, held_out_labels) = prepare()
    p = tl.ProgramBuilder(device.chip)
    weights = [p.state(name, "float32", array.shape) for name, array in start.items()]
    x, y = p.input("x", "bf16", images.shape), p.input("y", "int32", labels.shape)
    with p.loop(EPOCHS), p.loop(len(images)) as batch:
        step(p, x[batch], y[batch], weights)
    _, logits = forward(p, p.input("held_out", "bf16", held_out.shape), weights)
    ops.argmax(p, logits, p.output("digits", "int32", held_out_labels.shape))

    inputs = {"x": images, "y": labels, "held_out": held_out}
    answers = run_checked(device, p.build(), start | inputs)["digits"]
    accuracy = np.mean(answers == held_out_labels)
    print(f"accuracy     {accuracy:.2%} of {len(answers)} held-out digits, after {EPOCHS} epochs")


if __name__ == "__main__":
    sys.exit(run_example(train, __doc__))
