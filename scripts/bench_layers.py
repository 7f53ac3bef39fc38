"""Layers of real models, on the RTL of v5e as it ships."""

from collections.abc import Iterator

import yardsticks
from bench_result import Result

import tpugen
from tpugen.arch.formats import BF16
from tpugen.runtime.compare import compare


def _measured(
    device: tpugen.Device,
    work: str,
    layer: yardsticks.Yardstick,
    most_cycles: int | None = None,
    most_mb: int | None = None,
) -> Result:
    golden = tpugen.Device(device.chip, backend="model")
    compare(device.run(layer.model, layer.inputs), golden.run(layer.model, layer.inputs))
    cycles, mb = device.stats.cycles or 1, device.stats.hbm_bytes / 1e6
    share = layer.macs / cycles / device.chip.peak_macs(BF16)
    bounds = [(cycles, most_cycles, "cycles"), (mb, most_mb, "MB")]
    target = ", ".join(f"{most:,} {unit}" for _, most, unit in bounds if most)
    met = all(value <= most for value, most, _ in bounds if most)
    figure = f"{share:.1%}, {mb:.2f} MB"
    return Result(f"v5e, size {device.chip.size}", work, cycles, figure, target, met)


def layers() -> Iterator[Result]:
    with tpugen.Device("v5e", 16) as device:
        yield _measured(device, "BERT layer, 128 tokens", yardsticks.bert_layer(128))
        yield _measured(device, "MiniLM layer, 128 tokens", yardsticks.minilm_layer(128), 400_000)
        yield _measured(device, "bottleneck", yardsticks.bottleneck(), 180_000)


def true_size_layers() -> Iterator[Result]:
    with tpugen.Device("v5e") as device:
        yield _measured(device, "BERT layer, 512 tokens", yardsticks.bert_layer(512), 450_000, 19)
        yield _measured(device, "Llama layer, 1,024 tokens", yardsticks.llama_layer(1024))
