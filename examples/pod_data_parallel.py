"""Trains the network of train.py on a pod, with a part of each batch on each chip.

After each backward pass the chips all-reduce their gradients, so their weights stay equal to the
bit. The whole training is one program, with no host in the loop.
"""

import sys

import numpy as np
from common import run_checked_on_pod, run_pod_example
from train import BATCH, EPOCHS, LEARNING_RATE, backward, forward, prepare

import tpugen
from tpugen import lang as tl
from tpugen import ops


def layer_gradients(x: tl.Ref, error: tl.Ref, of_w: tl.Ref, of_b: tl.Ref) -> None:
    of_w[...] = tl.dot(tl.transpose(x[...]), error[...])
    of_b[...] = error[...].sum(axis=0)


def train(pod: tpugen.Pod) -> None:
    if BATCH % len(pod):
        raise tpugen.InputError(f"{len(pod)} chips cannot share a batch of {BATCH} evenly")
    start, batches, (held_out, held_out_labels) = prepare()
    images, labels = (np.split(x, len(pod), axis=1) for x in batches)
    first = np.concatenate([array.ravel() for array in start.values()])

    def layers(flat: tl.Tensor) -> list[tl.Tensor]:
        """All the weights lie in one tensor, so that a step takes one collective."""
        ends = np.cumsum([array.size for array in start.values()]).tolist()
        pairs = zip(start.values(), ends, strict=True)
        return [flat[end - array.size : end].reshape(*array.shape) for array, end in pairs]

    p = tl.ProgramBuilder(pod.chip, pod.topology)
    weights = p.state("weights", "float32", first.shape)
    gradients = p.temporary("float32", first.shape)
    x, y = p.input("x", "bf16", images[0].shape), p.input("y", "int32", labels[0].shape)
    with p.loop(EPOCHS), p.loop(len(images[0])) as batch:
        for n, layer in enumerate(backward(p, x[batch], y[batch], layers(weights))):
            p.call(layer_gradients, inputs=layer, outputs=layers(gradients)[2 * n : 2 * n + 2])
        ops.all_reduce(p, gradients, gradients)
        ops.elementwise(p, lambda w, g: w - g * LEARNING_RATE, weights, gradients, out=weights)

    # Each chip tests a part of the held-out images, padded to the same length.
    part = -(-len(held_out) // len(pod))
    tests = np.resize(held_out, (len(pod), part, held_out.shape[1]))
    _, logits = forward(p, p.input("held_out", "bf16", tests[0].shape), layers(weights))
    ops.all_gather(p, ops.argmax(p, logits), p.output("digits", "int32", (len(pod) * part,)))

    inputs = [
        {"weights": first, "x": x, "y": y, "held_out": test}
        for x, y, test in zip(images, labels, tests, strict=True)
    ]
    outputs = run_checked_on_pod(pod, p.build(), inputs)
    if len({own["weights"].tobytes() for own in outputs}) > 1:
        raise tpugen.MismatchError("the chips' weights have drifted apart")
    accuracy = np.mean(outputs[0]["digits"][: len(held_out)] == held_out_labels)
    print(f"accuracy     {accuracy:.2%} of {len(held_out)} held-out digits, after {EPOCHS} epochs")


if __name__ == "__main__":
    sys.exit(run_pod_example(train, __doc__, "2x1"))
