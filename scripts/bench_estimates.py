"""The estimator against the RTL and Yosys, on work that its constants were not fitted to."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import networks
import numpy as np
import onnx
import yardsticks
from bench_result import Result
from yardsticks import Yardstick

import tpugen
from tpugen.analysis.area import Area, area_of, synthesised
from tpugen.analysis.estimate import estimate
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.work import Collective, Phase, Step
from tpugen.analysis.workloads import Workload
from tpugen.arch.chip_file import PRESETS
from tpugen.runtime.operands import random_operands

_SIZE, _MOST_CYCLES = 16, 50_000
_PODS = [
    ("v5e", "4x2", "torus"),
    ("v5e", "3", "mesh"),
    ("v3", "3x2", "torus"),
    ("v5p", "2x2", "torus"),
]
_COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all")
_MODELS = (("v5e", 16, 9), ("v4", 16, 6), ("v7", 16, 6), ("v5e", 128, 9))  # and how many
_Run = tuple[tpugen.Chip, str, Phase, tpugen.Stats]


def _only_phase(work: Workload, chip: tpugen.Chip) -> Phase:
    return work.phases(Simulated(chip, False), chip)[0]


def _matmuls(random: np.random.Generator) -> Iterator[_Run]:
    """Each extent is log-uniform, from half the array's side to 64 times it."""
    for name in PRESETS:
        with tpugen.Device(name, _SIZE) as device:
            chip, left = device.chip, 3
            while left:
                m, k, n = (int(_SIZE * 2 ** random.uniform(-1, 6)) for _ in range(3))
                dtype = chip.dtypes[random.integers(len(chip.dtypes))]
                if m * k * n <= _MOST_CYCLES * chip.peak_macs(dtype.format):
                    device.matmul(*random_operands(chip, m, k, n, dtype.name))
                    phase, left = _only_phase(Workload((m, k, n), dtype.name), chip), left - 1
                    yield chip, f"{dtype.name} {m}x{k}x{n}", phase, device.stats


def _collectives(random: np.random.Generator) -> Iterator[_Run]:
    for name, shape, kind in _PODS:
        with tpugen.Pod(name, shape, _SIZE, topology=kind) as pod:
            for collective in _COLLECTIVES:
                words = int(2 ** random.uniform(5, 11))
                words *= 1 if collective == "all_gather" else len(pod)
                getattr(pod, collective)(np.zeros((len(pod), words), np.float32))
                phase = Phase("", [Step("", Collective(collective, 4 * words, pod.topology))], 0)
                yield pod.chip, f"{collective}, {pod.topology}", phase, pod.stats


def _classifier(side: int, first: int, second: int) -> Yardstick:
    """A convolution, a pool, a dense layer and a layer norm."""
    g, image = networks.Writer({}), np.zeros((1, 8, side, side), np.float32)
    x = g.add("Conv", "conv", "x", np.ones((first, 8, 3, 3), np.float32), pads=[1] * 4)
    x = g.add("MaxPool", "pool", g.add("Relu", "relu", x), kernel_shape=[2, 2], strides=[2, 2])
    x = g.add("Transpose", "last", x, perm=[0, 2, 3, 1])
    x = g.add("Gelu", "gelu", g.add("MatMul", "dense", x, np.ones((first, second), np.float32)))
    x = g.add("LayerNormalization", "norm", x, np.linspace(1, 2, second, dtype=np.float32))
    typed = {"x": (onnx.TensorProto.FLOAT, list(image.shape))}
    return Yardstick(g.model(typed, [x]), {"x": image}, 0)


def _drawn(random: np.random.Generator, size: int) -> Iterator[tuple[str, Yardstick]]:
    """Each kind in turn, for ever. They grow with the array, to take some 10,000 cycles or more."""
    scale = 1 if size == _SIZE else 4

    def some(low: int, high: int, unit: int = 1) -> int:
        return unit * int(random.integers(low * scale // unit, high * scale // unit + 1))

    while True:
        heads, depth = int(random.integers(2, 7)), 16 * scale * int(random.integers(1, 3))
        tokens, width, hidden = some(24, 100), heads * depth, some(200, 500, 8)
        yield f"BERT, {tokens}x{width}", yardsticks.bert_layer(tokens, width, heads, hidden)
        tokens, hidden = some(24, 100), some(200, 500, 8)
        yield f"Llama, {tokens}x{width}", yardsticks.llama_layer(tokens, width, heads, hidden)
        batch, bits = int(random.integers(1, 5)), random.choice([0, 4]) or None
        width, sizes = some(128, 256, 128), {"hidden": some(256, 640, 128), "past": some(30, 150)}
        layer = yardsticks.decode_layer(
            batch, bits and 4, width=width, heads=8, kv_heads=2, **sizes
        )
        yield f"decode{' in int4' * bool(bits)}, {batch}x{width}", layer
        side, narrow = int(random.integers(12, 30)), some(16, 48, 8)
        yield f"bottleneck, {side}x{side}", yardsticks.bottleneck(side, 4 * narrow, narrow)
        side = int(random.integers(16, 48))
        yield f"classifier, {side}x{side}", _classifier(side, some(8, 100), some(8, 100))
        side = 32 * int(random.integers(1, 3))
        yield f"MobileNet, {side}x{side}", yardsticks.mobilenet(side, 8)


def _models(random: np.random.Generator) -> Iterator[_Run]:
    for name, size, count in _MODELS:
        with TemporaryDirectory() as folder, tpugen.Device(name, size) as device:
            for work, layer in islice(_drawn(random, size), count):
                onnx.save(layer.model, path := Path(folder, "model.onnx"))
                device.run(path, layer.inputs)
                yield device.chip, work, _only_phase(Workload(path), device.chip), device.stats


def _compared(runs: Iterator[_Run], kind: str, median: float, worst: float) -> Iterator[Result]:
    errors, alike = list[float](), 0
    for chip, work, phase, stats in runs:
        found = estimate(Simulated(chip, False), phase)
        errors.append((found.cycles or 0) / (stats.cycles or 1) - 1)
        alike += found.limit == stats.limit
        limits = " or ".join(dict.fromkeys((str(stats.limit), found.limit)))
        name, figure = f"{chip.name}, size {chip.size}", f"{errors[-1]:+.1%}, {limits}"
        yield Result(name, work, stats.cycles, figure)
    for name, summary, most in (("median", np.median, median), ("worst", np.max, worst)):
        error, work = float(summary(np.abs(errors))), f"{name} error of {len(errors)} {kind}"
        yield Result("", work, None, f"{error:.1%}", f"{most:.0%}", error <= most)
    figure, goal = f"{alike} of {len(errors)}", "all" * (kind == "models")
    yield Result("", "with the same limit", None, figure, goal, not goal or alike == len(errors))


def estimates() -> Iterator[Result]:
    return _compared(_models(np.random.default_rng(1)), "models", 0.03, 0.08)


def estimated_kernels() -> Iterator[Result]:
    random = np.random.default_rng(1)
    yield from _compared(_matmuls(random), "matmuls", 0.05, 0.15)
    yield from _compared(_collectives(random), "collectives", 0.05, 0.15)


def quick_areas() -> Iterator[Result]:
    """A sweep's areas against Yosys's, on chips that the table was not fitted to."""
    for spec in (("v5e", 16, {"mxus": 2}), ("v4", 8, {})):
        chip = tpugen.load_chip(*spec)
        whole = Area(*map(sum, zip(*synthesised(chip).values(), strict=True)))
        errors = (ours / theirs - 1 for ours, theirs in zip(area_of(chip), whole, strict=True))
        figure = "gates {:+.1%}, RAM {:+.1%}".format(*errors)
        yield Result(f"{chip.name}, size {chip.size}", "a sweep's area", None, figure)
