"""Configs, whose layers are compiled and replayed."""

from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest

from tpugen.analysis.parallelism import share_out
from tpugen.analysis.transformers import samples
from tpugen.arch.topology import Topology

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 128}
SIZES |= {"num_hidden_layers": 3, "vocab_size": 96}
LLAMA = SIZES | {"model_type": "llama", "num_key_value_heads": 2}
LATENT = SIZES | {"model_type": "deepseek_v3", "kv_lora_rank": 32, "q_lora_rank": 32}
LATENT |= {"qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16, "n_routed_experts": 4}
LATENT |= {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "first_k_dense_replace": 1}
T5 = {"model_type": "t5", "d_model": 64, "d_kv": 16, "num_heads": 4, "d_ff": 128, "num_layers": 1}
T5 |= {"vocab_size": 96}
LINE = "estimate v5e work.json --size 16 --context 32"


def macs(found, *names):
    return sum(x["macs"] for x in found["layers"] if x["name"].split(",")[0] in names)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (LLAMA, "--phase decode --dtype int4 --batch 2"),
        (LLAMA, "--phase prefill --dtype int8"),
        (LLAMA | {"num_hidden_layers": 1}, "--phase train --pod 2x2 --parallel fsdp=2 --recompute"),
        (LATENT, "--phase decode --pod 2 --parallel expert=2"),
        (T5, "--phase prefill --pod 2 --parallel tensor=2"),
        *(
            pytest.param(model, f"--phase {phase} {options}", marks=pytest.mark.regress)
            for model in (LLAMA, LATENT, T5, SIZES | {"model_type": "opt", "ffn_dim": 128})
            for phase in ("prefill", "decode", "train")
            for options in (
                "--batch 3",
                "--dtype int8",
                "--set formats.fp8=2 --dtype fp8_e4m3",
                "--pod 4x4 --parallel tensor=2,fsdp=2,pipeline=2 --slices 2",
            )
        ),
    ],
)
def test_a_replay_does_the_products_that_the_formulas_count(ask, model, options):
    """The two share only the list of operations, so this holds each graph to its items."""
    found = ask(f"{LINE} {options}", json=model)
    assert (found["method"], found["reason"]) == ("replay", None)
    line = f"{LINE.replace('--size 16', '--figures published')} {options}"
    counted = ask(line.replace("v5e", "v7").replace("--set formats.fp8=2", "") + " --dcn-gbps 1")
    names = "projections", "feed-forward", "experts", "head"
    slack = 0.1 if "--recompute" in options else 0.02  # the last product need not run again
    assert macs(found, *names) == pytest.approx(macs(counted, *names), rel=slack)


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_a_config_agrees_with_its_exported_model(ask, kind, monkeypatch):
    for folder in ("scripts", "examples"):
        monkeypatch.syspath_prepend(Path(__file__).parents[2] / folder)
    layer = getattr(import_module("yardsticks"), f"{kind}_layer")(48, 128, 4, 256)
    onnx.save(layer.model, "model.onnx")
    model = {"model_type": kind, "hidden_size": 128, "num_attention_heads": 4}
    model |= {"intermediate_size": 256, "num_hidden_layers": 1, "vocab_size": 0}
    exported = ask("estimate v5e model.onnx --size 16")
    described = ask("estimate v5e work.json --size 16 --context 48 --phase prefill", json=model)
    assert described["cycles"] == pytest.approx(exported["cycles"], rel=0.1)


def test_a_sample_that_is_cut_down_stands_for_the_whole(ask, monkeypatch):
    model = LLAMA | {"hidden_size": 1024, "num_attention_heads": 32, "intermediate_size": 2048}
    line = "estimate v5e work.json --size 16 --context 64 --phase decode --batch 2"
    whole = ask(line, json=model | {"num_hidden_layers": 1})
    monkeypatch.setattr(samples, "_SHORT", 1)
    cut = ask(line)
    assert cut["cycles"] != whole["cycles"] == pytest.approx(cut["cycles"], rel=0.1)


def test_the_compiler_hides_gathers_only_under_enough_work(ask):
    line = "estimate v5e work.json --size 16 --phase prefill --pod 4 --parallel fsdp=4 --context"
    model = LLAMA | {"hidden_size": 128, "intermediate_size": 512, "vocab_size": 0}
    short, long = (ask(f"{line} {tokens} --set link_width=8", json=model) for tokens in (4, 256))
    waits = [next(y for y in x["layers"] if "gathered" in y["name"]) for x in (short, long)]
    assert (short["limit"], waits[0]["cycles"] > short["cycles"] / 2) == ("links", True)
    assert waits[1]["cycles"] < waits[0]["cycles"] / 2


def test_only_the_phases_that_there_are(ask):
    def offered(options, model):
        found = ask(f"estimate {options} work.json --figures published", json=model)
        return [x["phase"] for x in found["estimates"]]

    assert offered("v5e", T5) == ["prefill", "decode", "train"]
    assert offered("v1", LLAMA) == offered("v5e --dtype mxfp4", LLAMA) == ["prefill", "decode"]
    assert offered("v5e", {"model_type": "bert"}) == ["prefill", "train"]


def test_formulas_say_why_they_stand_in(ask):
    found = ask("estimate v1 work.json --size 16 --phase decode", json=LLAMA)
    assert found["method"] == "formula" and "no floats" in found["reason"]


def test_each_chip_is_in_one_group_of_each_kind():
    split = share_out(pod := Topology((4, 6)), {"tensor": 2, "fsdp": 6})
    assert split.members("tensor")[0] == (0, 1) and split.members("fsdp")[0] == (0, 2, 4, 6, 8, 10)
    for kind in ("tensor", "fsdp", "data", "pipeline"):
        assert np.sort(split.members(kind), None).tolist() == list(range(pod.chips))
