"""Decoding, which is bound by how fast weights arrive."""

from collections.abc import Iterator

import yardsticks
from bench_result import Result

import tpugen
from tpugen.runtime.compare import compare


def _cycles(device: tpugen.Device, layer: yardsticks.Yardstick) -> int:
    golden = tpugen.Device(device.chip, backend="model")
    compare(device.run(layer.model, layer.inputs), golden.run(layer.model, layer.inputs))
    return device.stats.cycles or 1


def decode_layers() -> Iterator[Result]:
    """The port's share counts each weight in bf16 and the cache in fp32, once."""
    with tpugen.Device("v5e") as device:
        one = _cycles(device, layer := yardsticks.decode_layer())
        needed = sum(x.nbytes for x in layer.inputs.values())
        needed += sum(len(x.raw_data) // 2 for x in layer.model.graph.initializer)
        share = needed / one / device.chip.row_bytes
        yield Result("v5e", "decode layer", one, f"{share:.1%} of the port", "85%", share >= 0.85)
        ratio = (eight := _cycles(device, yardsticks.decode_layer(8))) / one
        yield Result("", "a batch of 8", eight, f"{ratio:.2f}x as many", "1.4x", ratio <= 1.4)
        cycles = _cycles(device, yardsticks.decode_layer(bits=4))
        yield Result("", "one token in int4", cycles, "", "110,000", cycles <= 110_000)
