"""Layers of real models, and whole ones, on the presets as they ship."""

from collections.abc import Iterator

import networks
import yardsticks
from bench_result import Result
from yardsticks import Yardstick

import tpugen
from tpugen.analysis.replay import replay
from tpugen.arch.chip_file import PRESETS
from tpugen.arch.formats import BF16, INT8
from tpugen.compiler.pipeline import compile_model
from tpugen.runtime.compare import checked

_WIDE_LLAMA = "Llama layer, twice as large"


def _share(chip: tpugen.Chip, work: str, layer: Yardstick, cycles: int, least: float) -> Result:
    share = layer.macs / cycles / chip.peak_macs(BF16 if chip.has_floats else INT8)
    name, target = f"{chip.name}, size {chip.size}", f"{least:.0%}" * bool(least)
    return Result(name, work, cycles, f"{share:.1%} of peak", target, share >= least)


def _replayed(chip: tpugen.Chip, layer: Yardstick) -> int:
    program = compile_model(chip, layer.model, layer.inputs).program
    return round(replay(chip, program, throttle=False, budget=10**8) or 0)


def _measured(
    device: tpugen.Device, work: str, layer: Yardstick, least: float = 0, seconds: int = 0
) -> Iterator[Result]:
    """On the RTL, bit for bit with the model. ``seconds`` is the target for simulating it."""
    checked(device, tpugen.Device.run, layer.model, layer.inputs)
    cycles, took = device.stats.cycles or 1, device.stats.sim_seconds
    yield _share(device.chip, work, layer, cycles, least)
    yield Result("", "its HBM traffic", None, f"{device.stats.hbm_bytes / 1e6:.1f} MB")
    error = (replayed := _replayed(device.chip, layer)) / cycles - 1
    yield Result("", "its replay", replayed, f"{error:+.1%}", "5%", abs(error) <= 0.05)
    target = f"{seconds} s" * bool(seconds)
    yield Result("", "simulating it", None, f"{took:.0f} s", target, not 0 < seconds < took)


def layers() -> Iterator[Result]:
    with tpugen.Device("v5e", 16) as device:
        yield from _measured(device, "BERT layer, 128 tokens", yardsticks.bert_layer(128), 0.85)
        yield from _measured(device, "MiniLM layer, 128 tokens", yardsticks.minilm_layer(128), 0.75)
        yield from _measured(device, "bottleneck", yardsticks.bottleneck())
        yield from _measured(device, "ResNet-50", yardsticks.resnet50(), 0.8)


def true_size_layers() -> Iterator[Result]:
    with tpugen.Device("v5e") as device:
        yield from _measured(device, "BERT layer, 512 tokens", yardsticks.bert_layer(512), 0.6, 60)
        yield from _measured(
            device, "Llama layer, 1,024 tokens", yardsticks.llama_layer(1024), 0.75
        )


def _wide_llama() -> Yardstick:
    return yardsticks.llama_layer(2048, width=2048, heads=16, hidden=8192)


def generations() -> Iterator[Result]:
    """By replays alone."""
    layer = _wide_llama()
    for chip in (x for x in map(tpugen.load_chip, PRESETS) if x.has_floats):
        yield _share(chip, _WIDE_LLAMA, layer, _replayed(chip, layer), 0.6)
    chip, net = tpugen.load_chip("v5e"), yardsticks.resnet50(8)
    yield _share(chip, "ResNet-50, batch 8", net, _replayed(chip, net), 0)
    chip = tpugen.load_chip("v1")
    net = net._replace(model=networks.in_int8(net.model, [net.inputs]))
    yield _share(chip, "ResNet-50, batch 8, int8", net, _replayed(chip, net), 0)


def two_cores() -> Iterator[Result]:
    with tpugen.Device("v4") as device:
        yield from _measured(device, _WIDE_LLAMA, _wide_llama(), 0.6)
