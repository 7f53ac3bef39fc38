"""Layouts, fusion and the memory plan against ONNX Runtime, on random graphs."""

import random as stdlib_random
from math import prod

import numpy as np
import pytest

from tpugen import Device, load_chip
from tpugen.compiler.pipeline import schedule_model


def grow(net, r, values):
    """Adds a node. Each value is a name and a shape. Small integers keep most results exact."""
    x, shape = r.choice(values[-3:] + values)
    axis, rank = r.randrange(len(shape)), len(shape)

    def but(extent):
        return (*shape[:axis], extent, *shape[axis + 1 :])

    def operand(wanted):
        known = [name for name, other in values if other == tuple(wanted)]
        fresh = net.random.integers(-3, 4, wanted).astype(np.float32)
        return (
            r.choice(known) if known and r.random() < 0.7 else r.choice([fresh, net.input(fresh)])
        )

    match r.choice(["map", "pair", "pair", "turn", "shape", "cut", "sum", "join", "dot", "more"]):
        case "map":
            return getattr(net, r.choice(["Relu", "Neg", "Abs", "Sign", "Floor"]))(x), shape
        case "pair":
            other = operand(
                [r.choice([n, n, 1]) for n in shape][r.randrange(rank) * r.getrandbits(1) :]
            )
            return getattr(net, r.choice(["Add", "Sub", "Max", "Min"]))(
                *r.sample([x, other], 2)
            ), shape
        case "turn":
            order = r.sample(range(rank), rank)
            return net.Transpose(x, perm=order), tuple(shape[i] for i in order)
        case "shape":
            part = r.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
            split = (*shape[:axis], part, shape[axis] // part, *shape[axis + 1 :])
            merged = (*shape[:axis], prod(shape[axis : axis + 2]), *shape[axis + 2 :])
            new = r.choice([merged, split if rank < 5 else merged])
            return net.Reshape(x, new), new
        case "cut":
            start, step = r.randrange(shape[axis]), r.choice([1, 1, 2, -1])
            end = 999 * step
            return net.Slice(x, [start], [end], [axis], [step]), but(
                len(range(shape[axis])[start:end:step])
            )
        case "sum":
            axes = r.sample(range(rank), r.randint(1, rank))
            total = getattr(net, r.choice(["ReduceSum", "ReduceMax", "ReduceMin"]))(x, axes)
            kept = tuple(1 if i in axes else n for i, n in enumerate(shape))
            return r.choice(
                [(total, kept), (net.Sub(x, total), shape), (net.Expand(total, shape), shape)]
            )
        case "join":
            extra = r.choice([shape[axis], 1, 3])
            return net.Concat(x, operand(but(extra)), axis=axis), but(shape[axis] + extra)
        case "dot":
            columns, batch = r.choice([1, 5, shape[-1]]), r.choice([(), shape[:-2]])
            weights = net.Sign(operand((*batch, shape[-1], columns)))
            return net.MatMul(net.Clip(x, -8.0, 8.0), weights), (*shape[:-1], columns)
    if r.getrandbits(1):
        ids = net.random.integers(-shape[axis], shape[axis], 3)
        return net.Gather(x, r.choice([ids, net.input(ids)]), axis=axis), but(3)
    pads = [r.randrange(3) for _ in range(2 * rank)]
    return net.Pad(x, pads, 2.0), tuple(n + pads[i] + pads[i + rank] for i, n in enumerate(shape))


def random_model(net, r, extents):
    shape = tuple(r.choice(extents) for _ in range(r.randint(1, 3)))
    values = [(net.input(net.random.integers(-3, 4, shape).astype(np.float32)), shape)]
    while len(values) < 14:
        values += [x for x in [grow(net, r, values)] if prod(x[1]) < 3000 or len(values) < 2]
    return net.model(*dict.fromkeys(name for name, _ in [*values[-2:], r.choice(values)]))


def check(device, new_net, seeds, extents=(1, 2, 3, 4, 9, 17, 40)):
    """Gives the memories that each model's tensors were planned for."""
    memories = []
    for seed in seeds:
        model = random_model(net := new_net(seed), stdlib_random.Random(seed), extents)
        got = device.run(model, net.inputs)
        for name, want in net.expected(model).items():
            np.testing.assert_allclose(got[name], want, 1e-5, err_msg=str(seed), strict=True)
        memories.append(set(schedule_model(device.chip, model, net.inputs).plan.sizes))
    return memories


@pytest.mark.parametrize("count", [30, pytest.param(600, marks=pytest.mark.regress)])
@pytest.mark.parametrize("config", ["v5e-8", "two-ports", "narrow"])
def test_on_the_model(chip, count, new_net, seed):
    check(Device(chip, backend="model"), new_net, range(1000 * seed, 1000 * seed + count))


@pytest.mark.parametrize("count", [20, pytest.param(400, marks=pytest.mark.regress)])
@pytest.mark.parametrize("vmem", ["4 KiB", "12 KiB"])
def test_where_tensors_must_spill(vmem, count, new_net, seed):
    """The model reports any race. Extents of whole vectors let blocks stay where they lie."""
    device = Device(load_chip("v5e", 4, {"vmem": vmem}), backend="model")
    seeds = range(1000 * seed, 1000 * seed + count)
    assert {"vmem", "hbm"} in check(device, new_net, seeds, extents=(4, 8, 9, 16, 20))


@pytest.mark.parametrize("config", ["two-ports", "v5e-4"])
def test_on_the_rtl(chip, rough_hbm, new_net, seed):
    check(Device(chip, hbm=rough_hbm), new_net, range(1000 * seed + 600, 1000 * seed + 608))
