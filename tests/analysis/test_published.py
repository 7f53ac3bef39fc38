"""Published results, from the estimator's own formulas."""

import json
from pathlib import Path

import pytest

from tpugen import load_chip
from tpugen.analysis.estimate import estimate
from tpugen.analysis.roofline import OTHER_CHIPS, published
from tpugen.analysis.work import Collective, Phase, Step
from tpugen.analysis.workloads import Workload
from tpugen.arch.formats import FP8
from tpugen.arch.topology import Topology

HUGE = 1 << 24  # so that the weights are all the traffic that matters
LLAMA_70B = {"hidden_size": 8192, "num_hidden_layers": 80, "num_attention_heads": 64}
LLAMA_70B |= {"num_key_value_heads": 8, "intermediate_size": 28672, "vocab_size": 128256}
LLAMA_70B |= {"model_type": "llama"}


def on(machine, source, **options):
    return [estimate(machine, x) for x in Workload(source, **options).phases(machine, None)]


def real(name):
    return published(load_chip(name))


def config(folder, settings):
    (folder / "config.json").write_text(json.dumps(settings))
    return folder / "config.json"


@pytest.mark.parametrize(("name", "ridge"), [("v1", 1350), ("v5e", 240)])
def test_the_batch_at_which_a_matmul_turns_compute_bound(name, ridge):
    bounds = [on(real(name), (round(ridge * x), HUGE, HUGE))[0].bound for x in (0.99, 1.01)]
    assert bounds == ["memory", "compute"]


@pytest.mark.parametrize(
    ("macs_per_byte", "measured"), [(200, 12.3), (168, 9.7), (64, 3.7), (2888, 86)]
)
def test_v1_s_roofline_is_just_above_what_was_measured(macs_per_byte, measured):
    (found,) = on(real("v1"), (macs_per_byte, HUGE, HUGE))
    assert measured <= 2 * macs_per_byte * HUGE**2 / found.seconds / 1e12 <= 1.2 * measured


def test_32_v4_chips_read_200_billion_weights_in_10_ms(tmp_path):
    model = config(tmp_path, {"n_embd": 12288, "n_layer": 110, "n_head": 96, "model_type": "gpt2"})
    _, decode, _ = on(real("v4"), model, context=1, pod=(4, 4, 2), ways={"tensor": 32})
    assert decode.hbm_bytes_needed == pytest.approx(2 * 200e9 / 32, rel=0.01)
    assert decode.seconds_by_bound["memory"] == pytest.approx(10e-3, rel=0.05)


def test_an_all_gather_along_four_v5e_chips():
    gather = Collective("all_gather", 2 * 2048 * 8192 // 4, Topology(4, "mesh"))
    found = estimate(real("v5e"), Phase("", [Step("", gather)], 0))
    assert (found.bound, found.seconds) == ("communication", pytest.approx(560e-6, rel=0.01))


def test_a_v7_pod():
    chips, v7 = load_chip("v7").most_chips, real("v7")
    assert chips * v7.operations[FP8] == pytest.approx(42.5e18, rel=0.002)
    assert chips * v7.capacity == pytest.approx(1.77e15, rel=0.002)


@pytest.mark.parametrize(("machine", "rate"), [(OTHER_CHIPS["b200"], 91), (real("v7"), 84)])
def test_70_billion_weights_decode_in_fp8(machine, rate, tmp_path):
    _, decode, _ = on(machine.slowed(0.8), config(tmp_path, LLAMA_70B), dtype="fp8_e4m3")
    assert decode.tokens_per_second == pytest.approx(rate, rel=0.015)
    assert decode.fits and decode.bound == "memory"


def test_a_32b_model_trains_near_googles_share_of_peak():
    """Google measured 66.9% on one slice. A roofline is above that, and further on 32 slices."""
    model = Path(__file__).parents[2] / "examples" / "workloads" / "32b.json"
    options = {"pod": (16, 16), "ways": {"fsdp": 256}, "phase": "train", "recompute": True}
    one, many = (on(real("v5e"), model, batch=1024 * n, slices=n, **options)[0] for n in (1, 32))
    assert one.fits and 0.669 < 0.75 * one.mxu_utilization < 0.72
    network = many.layers[-1]
    assert many.seconds == pytest.approx(one.seconds + network.seconds)
    assert network.seconds == pytest.approx(2 * 2 * 31.7e9 / 256 * 31 / 32 / 3.125e9, rel=0.02)
