"""One cell against the model, with a new weight, and a new type, in every cycle."""

from typing import Any

import numpy as np
from amaranth.sim import Simulator

from tpugen.arch.formats import Dtype
from tpugen.models import mxu
from tpugen.rtl.mxu.geometry import Geometry
from tpugen.rtl.mxu.operands import Encoder
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.stimulus import float_bits, kinds, operands


def _encode(g: Geometry, words: list[tuple[np.ndarray, Dtype]]) -> list[int]:
    """What the array's edge makes of each cell's elements, from the RTL of that edge."""
    encoder, encoded = Encoder(g), []

    async def feed(context: Any) -> None:
        for elements, dtype in words:
            context.set(encoder.word, int.from_bytes(elements.tobytes(), "little"))
            context.set(encoder.dtype, dtype.code)
            encoded.append(context.get(encoder.operand))

    simulator = Simulator(encoder)
    simulator.add_testbench(feed)
    simulator.run()
    return encoded


def _draw(bench: Bench, weight: tuple[np.ndarray, Dtype] | None) -> dict[str, Any]:
    chip, choose = bench.chip, bench.random.choice
    a_type = weight[1] if weight else choose(chip.dtypes)
    format = a_type.format
    w_type = choose([dtype for dtype in chip.dtypes if dtype.format is format])
    kind = choose(kinds(a_type))
    a, w = operands(bench.numpy, kind, (1, chip.rates[format], 1), a_type, w_type)
    w, w_type = (weight[0][:, None], weight[1]) if weight else (w, w_type)
    exponents = choose([(0, 255), (0, 6) if kind == "near_subnormal" else (115, 140)])
    north = float_bits(bench.numpy, (1,), *exponents) * (bench.random.random() < 0.8)
    return {
        "activation": (a[0], a_type),
        "weight": (w[:, 0], w_type),
        "format": list(chip.rates).index(format),
        "north": north[0],
        "south": mxu.cell(north.view(format.result), a, w.T, format).view(np.uint32)[0],
    }


async def _multiply_pairs(bench: Bench) -> None:
    """A packed cell. Each round loads two weights, swaps them in, and adds one pair of products."""
    random, size = bench.random, bench.chip.size
    bench.drive(enable=1)
    await bench.cycles(3)  # it has no reset
    for _ in range(200):
        a, low, high = (random.choice([-128, 0, 255, random.randint(-128, 255)]) for _ in range(3))
        north = {"both": random.randint(-(1 << 32), 1 << 32), "residue": random.randrange(size)}
        north["negative"] = random.random() < 0.3
        beats = [{"weight": low, "load": 1}, {"weight": high}, {"weight": ~high}]
        beats += [{"activation": a, "swap": 1}, {}, {}]
        loads = []
        for number, beat in enumerate(beats):
            while number > 3 and bench.holds_back():
                bench.drive(enable=0, west={"activation": 77, "weight": 99})
                await bench.cycles()
            bench.drive(enable=1, west=beat, north=north)
            await bench.cycles()
            loads.append(bench.read("east")["load"])
        bench.drive(enable=0)
        await bench.cycles()
        assert loads[1:] == [0, 0, 1, 0, 0]
        assert bench.read("south") == {
            "both": north["both"] + a * (high * 65536 + low),
            "residue": (north["residue"] + a * high) % size,
            "negative": north["negative"] or min(a, low) < 0,
        }


@scenario
async def multiplies_and_adds(bench: Bench) -> None:
    await (_multiply_pairs if bench.chip.macs_per_dsp > 1 else _multiply)(bench)


async def _multiply(bench: Bench) -> None:
    g = Geometry.of(bench.chip)
    to_north = 1 + g.term_latency
    to_south = to_north + g.adder_latency
    cases = [_draw(bench, None)]
    for now in range(1, 1500):
        cases.append(_draw(bench, None if now % 4 else cases[-1]["weight"]))
    for side in ("activation", "weight"):
        for case, operand in zip(cases, _encode(g, [case[side] for case in cases]), strict=True):
            case[side] = operand
    beats = []
    # A weight is loaded in one beat and swapped in with the next. Every fourth stays as it was:
    # another is loaded but not swapped in, or is offered but not loaded.
    for now in range(len(cases) - 1):
        case, weight = cases[now], cases[now + 1 if now % 4 != 3 else now // 2]["weight"]
        way = bench.random.randrange(g.weight_rows)
        offer = weight << way * g.operand.width
        beats.append({k: case[k] for k in ("activation", "format")} | {"weight": offer})
        beats[-1] |= {"load": (now % 8 != 3) << way, "swap": now % 8 != 0}
        while bench.holds_back():
            bench.drive(enable=0)
            bench.scramble("west")
            await bench.cycles()
        bench.drive(enable=1, west=beats[-1], north=cases[now - to_north]["north"])
        await bench.cycles()
        if now >= 2:
            east = bench.read("east")
            late, passed = beats[-3]["load"] >> g.weight_rows - 1, beats[-2]["load"] << 1
            load = (late | passed) % (1 << g.weight_rows)
            assert (east["swap"], east["load"]) == (beats[-2]["swap"], load)
            assert all(east[name] == beats[-2][name] for name in ("format", "activation", "weight"))
        if (due := now - to_south) > 0:
            assert bench.get("south") == cases[due]["south"], f"wrong sum for {cases[due]}"
