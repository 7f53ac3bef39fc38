"""The estimator against the RTL, on random work that its constants were not fitted to."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import networks
import numpy as np
import onnx
from bench_result import Result

import tpugen
from tpugen.analysis.estimate import estimate
from tpugen.analysis.simulated import Simulated
from tpugen.analysis.work import Collective, Phase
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
_Run = tuple[tpugen.Chip, str, Phase, int | None]  # with its simulated cycles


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
                    yield chip, f"{dtype.name} {m}x{k}x{n}", phase, device.stats.cycles


def _collectives(random: np.random.Generator) -> Iterator[_Run]:
    for name, shape, kind in _PODS:
        with tpugen.Pod(name, shape, _SIZE, topology=kind) as pod:
            for collective in _COLLECTIVES:
                words = int(2 ** random.uniform(5, 11))
                words *= 1 if collective == "all_gather" else len(pod)
                getattr(pod, collective)(np.zeros((len(pod), words), np.float32))
                phase = Phase("", [(Collective(collective, 4 * words, pod.topology), 1)], 0)
                yield pod.chip, f"{collective}, {pod.topology}", phase, pod.stats.cycles


def _models(random: np.random.Generator) -> Iterator[_Run]:
    """A convolution, a pool, a dense layer and a layer norm, of random widths."""
    for name in ("v2", "v4", "v5e", "v7"):
        side, (first, second) = int(random.integers(8, 40)), random.integers(8, 100, 2).tolist()
        g, image = networks.Writer({}), np.zeros((1, 8, side, side), np.float32)
        x = g.add("Conv", "conv", "x", np.ones((first, 8, 3, 3), np.float32), pads=[1] * 4)
        x = g.add("MaxPool", "pool", g.add("Relu", "relu", x), kernel_shape=[2, 2], strides=[2, 2])
        x = g.add("Transpose", "last", x, perm=[0, 2, 3, 1])
        x = g.add("Gelu", "gelu", g.add("MatMul", "dense", x, np.ones((first, second), np.float32)))
        x = g.add("LayerNormalization", "norm", x, random.standard_normal(second, np.float32))
        with TemporaryDirectory() as folder, tpugen.Device(name, _SIZE) as device:
            typed = {"x": (onnx.TensorProto.FLOAT, list(image.shape))}
            onnx.save(g.model(typed, [x]), path := Path(folder, "model.onnx"))
            device.run(path, {"x": image})
            phase = _only_phase(Workload(path, inputs={"x": image}), device.chip)
        yield device.chip, f"a model on {side}x{side}", phase, device.stats.cycles


def estimates() -> Iterator[Result]:
    random, errors = np.random.default_rng(1), []
    for runs in (_matmuls, _collectives, _models):
        for chip, work, phase, cycles in runs(random):
            errors.append((estimate(Simulated(chip, False), phase).cycles or 0) / (cycles or 1) - 1)
            yield Result(chip.name, work, cycles, f"estimate {errors[-1]:+.1%}", "", True)
    for name, summary, most in (("median", np.median, 0.05), ("worst", np.max, 0.15)):
        error, work = float(summary(np.abs(errors))), f"the {name} error of {len(errors)}"
        yield Result("", work, None, f"{error:.1%}", f"{most:.0%}", error <= most)
