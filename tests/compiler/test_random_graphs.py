"""Random graphs through the compiler, against ONNX Runtime and JAX."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tpugen import Device, MismatchError, load_chip
from tpugen.compiler import pipeline
from tpugen.compiler.passes import precision
from tpugen.testbench.graphs.trials import CHIPS, FRONT_ENDS, draw_graph, run_trial

slow = pytest.mark.regress
GRAPHS = {"onnx": 100, "jax": 30}  # on each chip


def seeds(seed, count, *, turn):
    return range(first := 100_000 * seed + 1000 * turn, first + count)


@pytest.mark.parametrize(
    ("name", "front_end", "count"),
    [("v4", "onnx", 2), ("cramped", "onnx", 2), ("lean", "onnx", 3), ("wide", "jax", 1)],
)
def test_a_few(name, front_end, count):
    for number in seeds(0, count, turn=list(CHIPS).index(name)):
        run_trial(Device(CHIPS[name](), backend="model"), number, front_end)


@slow
@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize("name", CHIPS)
def test_on_the_model(name, front_end, seed):
    turn = 2 * list(CHIPS).index(name) + FRONT_ENDS.index(front_end)
    for number in seeds(seed, GRAPHS[front_end], turn=turn):
        run_trial(Device(CHIPS[name](), backend="model"), number, front_end)


@pytest.mark.parametrize(
    ("config", "turn", "counts"),
    [
        ("v5e-4", 0, {"onnx": 1}),
        *(
            pytest.param(name, 90 + n, {"onnx": 12, "jax": 4}, marks=slow)
            for n, name in enumerate(["v1-4", "v5e-4", "two-ports", "wide", "lean"])
        ),
    ],
)
def test_on_the_rtl(chip, turn, counts, rough_hbm, seed):
    numbers = iter(seeds(seed if turn else 0, 1000, turn=turn))
    with Device(chip, hbm=rough_hbm) as device:
        for front_end, count in counts.items():
            for _ in range(count):
                run_trial(device, next(numbers), front_end)


@slow
def test_most_results_must_be_equal_and_tensors_spill():
    chip = CHIPS["spilling"]()
    graphs = [draw_graph(chip, number) for number in range(200)]
    assert np.mean([x.bounds.is_exact for graph in graphs for x in graph.outputs]) > 0.6
    models = (graph.as_onnx() for graph in graphs)
    plans = (pipeline.schedule_model(chip, model, net.inputs).plan for net, model in models)
    assert any(set(plan.sizes) == {"vmem", "hbm"} for plan in plans)


def through_fp8(x):
    return x.astype("fp8_e4m3").astype("float32").astype("bf16")


@slow
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_fault_is_found_shrunk_and_run_again(front_end, monkeypatch, tmp_path):
    """Here the operands of products lose four more bits than they may."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(precision, "_to_bf16", through_fp8)
    device = Device("v5e", 8, "model")
    with pytest.raises(MismatchError, match="of the chip is out of bounds") as caught:
        for number in range(40):
            run_trial(device, number, front_end)
    steps = re.findall(r"(?m)^t\d+: .* = (?!input|constant)([A-Za-z]+)", str(caught.value))
    assert steps in (["MatMul"], ["Einsum"], ["Conv"])
    path = re.search(rf"make graph GEN=(\S+) SEED={number} BACKEND=model$", str(caught.value))[1]
    assert load_chip(path) == device.chip
    command = [sys.executable, "-m", "tpugen.testbench.graphs", path, "--seed", str(number)]
    assert str(draw_graph(device.chip, number)) in subprocess.check_output(command, text=True)
