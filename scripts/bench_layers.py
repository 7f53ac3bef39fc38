"""Layers of real models, on the RTL of v5e as it ships."""

from collections.abc import Iterator

import yardsticks
from bench_result import Result

import tpugen
from tpugen.arch.formats import BF16
from tpugen.runtime.compare import compare


def _measured(device: tpugen.Device, work: str, layer: yardsticks.Yardstick) -> Result:
    golden = tpugen.Device(device.chip, backend="model")
    compare(device.run(layer.model, layer.inputs), golden.run(layer.model, layer.inputs))
    cycles = device.stats.cycles or 1
    share = layer.macs / cycles / device.chip.peak_macs(BF16)
    figure = f"{share:.1%}, {device.stats.hbm_bytes / 1e6:.1f} MB"
    return Result(f"v5e, size {device.chip.size}", work, cycles, figure, "", True)


def layers() -> Iterator[Result]:
    with tpugen.Device("v5e", 16) as device:
        yield _measured(device, "BERT layer, 128 tokens", yardsticks.bert_layer(128))
        yield _measured(device, "MiniLM layer, 128 tokens", yardsticks.minilm_layer(128))
        yield _measured(device, "bottleneck", yardsticks.bottleneck())


def true_size_layers() -> Iterator[Result]:
    with tpugen.Device("v5e") as device:
        yield _measured(device, "BERT layer, 512 tokens", yardsticks.bert_layer(512))
        yield _measured(device, "Llama layer, 1,024 tokens", yardsticks.llama_layer(1024))
