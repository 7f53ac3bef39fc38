"""The placer keeps the ECP5's rules, and shortens wires."""

import random
import re
from collections import defaultdict

import pytest

from tpugen import InputError
from tpugen.flow.synthesis.placer import anneal, place, spread

OUTPUTS = ("F", "FCO", "Q", "DOA0", "P0")


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(spread, "_STEPS", 200)
    monkeypatch.setattr(anneal, "_SWEEPS", 60)


def cell(kind, mode="LOGIC", **nets):
    return {
        "type": kind,
        "parameters": {"MODE": mode},
        "connections": {port: [net] for port, net in nets.items()},
        "port_directions": {port: "output" if port in OUTPUTS else "input" for port in nets},
    }


def pipeline(stages):
    """Adders of 20 bits, whose flip-flops have random enables and resets, and a RAM and a DSP."""
    r, cells = random.Random(1), {}
    for stage in range(1, stages):
        for bit in range(20):
            at = 1000 * stage + 10 * bit
            carries = {"FCI": at - 9} if bit else {}
            cells[f"sum{at}"] = cell(
                "TRELLIS_COMB", "CCU2", A=at - 997, F=at, FCO=at + 1, **carries
            )
            cells[f"near{at}"] = cell("TRELLIS_FF", DI=at, Q=at + 2, CE=1, LSR=5)
            controls = {"CE": r.randint(1, 3), "LSR": r.randint(5, 7)}
            cells[f"far{at}"] = cell("TRELLIS_FF", M=at + 2, Q=at + 3, **controls)
    hard = {"ram": cell("DP16KD", ADA0=1003, DOA0=8), "dsp": cell("MULT18X18D", A0=8, P0=3)}
    return cells | hard


def test_a_placement_is_legal_and_short():
    cells = pipeline(30)
    sites = {name: re.findall(r"\w+", site) for name, site in place(cells).items()}
    assert len({*map(tuple, sites.values())}) == len(cells)
    assert sites["ram"][1] in ("Y22", "Y46", "Y70", "Y82") and "MULT18" in sites["dsp"][2]
    shared, lengths = defaultdict(set), []
    for name, (x, y, *rest) in sites.items():
        if name.startswith(("near", "far")):
            shared[x, y].update(cells[name]["connections"]["LSR"])
            shared[x, y, rest[0]].update(cells[name]["connections"]["CE"])
        if name.startswith("sum"):
            at = int(name[3:])
            bit, (first_x, first_y, *_) = at % 1000 // 10, sites[f"sum{at - at % 1000}"]
            slot = [f"SLICE{'ABCD'[bit % 8 // 2]}", f"K{bit % 2}"]
            assert [x, y, *rest] == [f"X{int(first_x[1:]) + bit // 8}", first_y, *slot]
            assert sites[f"near{at}"] == [x, y, slot[0], f"FF{bit % 2}"]
            ends = zip((x, y), sites[f"far{at}"], strict=False)
            lengths.append(sum(abs(int(a[1:]) - int(b[1:])) for a, b in ends))
    assert all(len(nets) == 1 for nets in shared.values())
    assert sum(lengths) / len(lengths) < 4


def test_a_design_with_no_room_is_refused():
    dsps = {f"dsp{n}": cell("MULT18X18D", A0=n, P0=n + 1) for n in range(157)}
    with pytest.raises(InputError, match="too large to place"):
        place(dsps)
