"""The example chips for FPGAs: their area, their clock, and what they make of int8 networks."""

from collections.abc import Iterator
from pathlib import Path

import networks
import yardsticks
from bench_result import Result

import tpugen
from tpugen.flow.synthesis.implement import implement
from tpugen.flow.synthesis.targets import RESOURCES
from tpugen.runtime.compare import checked

_CHIPS = Path(__file__).parents[1] / "examples" / "chips"
_BUDGETS = {
    "zynq-7020": {"lut": 28_000, "dsp": 160, "bram": 260},
    "artix-35t": {"lut": 18_000, "dsp": 60, "bram": 90},
    "artix-200t": {},
}


def _chip(name: str) -> tpugen.Chip:
    return tpugen.load_chip(_CHIPS / f"{name}.yaml")


def area() -> Iterator[Result]:
    for name, budget in _BUDGETS.items():
        found = implement(_chip(name), "xc7")
        for resource in found.resources:
            used, most = round(found.synthesis.total(resource)), budget.get(resource, 0)
            yield Result(
                name,
                RESOURCES[resource],
                None,
                f"{used:,}",
                f"{most:,}" * bool(most),
                not 0 < most < used,
            )


def networks_on_fpgas() -> Iterator[Result]:
    samples, small = networks.sample_images(9, seed=0), yardsticks.mobilenet()
    resnet = networks.in_int8(networks.resnet18(), [{"image": x} for x in samples[1:]])
    cases = {
        "ResNet-18, int8": (resnet, {"image": samples[0]}, 1_814_073_344),
        "MobileNet 0.25, int8": small._replace(model=networks.in_int8(small.model, [small.inputs])),
    }
    for name in ("zynq-7020", "artix-35t"):
        with tpugen.Device(chip := _chip(name)) as device:
            for work, (model, inputs, macs) in cases.items():
                checked(device, tpugen.Device.run, model, inputs)
                cycles = device.stats.cycles or 1
                least = 0.7 * (model is resnet and name == "zynq-7020")
                share = macs / cycles / (chip.columns * chip.size)
                yield Result(
                    name,
                    work,
                    cycles,
                    f"{share:.1%} of peak",
                    f"{least:.0%}" * bool(least),
                    share >= least,
                )


def routing() -> Iterator[Result]:
    routed = implement(_chip("ecp5-int8"), None, routed=True).routed
    assert routed
    yield Result(
        "ecp5-int8", "Fmax", None, f"{routed.fmax_mhz:.1f} MHz", "75 MHz", routed.fmax_mhz >= 75
    )
    if routed.seconds:  # or else it was in the cache
        yield Result(
            "",
            "placing and routing it",
            None,
            f"{routed.seconds / 60:.0f} min",
            "30 min",
            routed.seconds < 1800,
        )
