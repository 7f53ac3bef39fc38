"""One cell against the model, with a new weight, and a new type, in every cycle."""

from typing import Any

import numpy as np

from tpugen.arch.formats import BF16, Dtype
from tpugen.models import mxu
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.stimulus import float_bits, kinds, operands


def _slots(elements: np.ndarray, dtype: Dtype) -> list[int]:
    """What the array's edge would make of ``elements``."""
    if dtype.format is not BF16:
        return [int(element) for element in elements]
    bits = int(elements.view(np.uint16)[0])
    fraction, exponent = bits & 0x7F, bits >> 7 & 0xFF
    return [fraction | (exponent != 0) << 7 | (exponent == 0xFF and fraction != 0) << 8, bits >> 7]


def _draw(bench: Bench) -> dict[str, Any]:
    chip, choose = bench.chip, bench.random.choice
    a_type = choose(chip.dtypes)
    format = a_type.format
    w_type = choose([dtype for dtype in chip.dtypes if dtype.format is format])
    kind = choose(kinds(a_type))
    a, w = operands(bench.numpy, kind, (1, chip.rates[format], 1), a_type, w_type)
    exponents = choose([(0, 255), (0, 6) if kind == "near_subnormal" else (115, 140)])
    north = float_bits(bench.numpy, (1,), *exponents) * (bench.random.random() < 0.8)
    return {
        "activation": _slots(a[0], a_type),
        "weight": _slots(w[:, 0], w_type),
        "format": list(chip.rates).index(format),
        "north": north[0],
        "south": mxu.cell(north.view(format.result), a, w.T, format).view(np.uint32)[0],
    }


@scenario
async def multiplies_and_adds(bench: Bench) -> None:
    g = Geometry.of(bench.chip)
    to_north = 1 + g.term_latency
    to_south = to_north + g.adder_latency
    cases = [_draw(bench) for _ in range(1500)]
    beats = []
    # A weight is loaded in one beat and swapped in with the next. One time in four, it is not.
    for now in range(len(cases) - 1):
        case, busy = cases[now], now % 4 != 3
        weight = cases[now + 1]["weight"]
        beats.append({k: case[k] for k in ("activation", "format")} | {"weight": weight})
        beats[-1] |= {"load": busy, "swap": now % 4 != 0}
        while bench.holds_back():
            bench.drive(enable=0)
            bench.scramble("west")
            await bench.cycles()
        bench.drive(enable=1, west=beats[-1], north=cases[now - to_north]["north"])
        await bench.cycles()
        if now >= 2:
            east = bench.read("east")
            assert (east["swap"], east["load"]) == (beats[-2]["swap"], beats[-3]["load"])
            assert east["format"] == beats[-2]["format"]
            for name in ("activation", "weight"):
                sent = beats[-2][name]
                assert [slot % 512 for slot in east[name][: len(sent)]] == [s % 512 for s in sent]
        if (due := now - to_south) > 0 and beats[due]["swap"]:
            assert bench.get("south") == cases[due]["south"], f"wrong sum for {cases[due]}"
