"""``tpugen sweep``."""

import csv
from xml.etree import ElementTree

import onnx
import pytest

from tpugen.cli import main

TINY = {"model_type": "gpt2", "n_embd": 64, "n_head": 2, "n_layer": 1, "vocab_size": 0}


@pytest.mark.parametrize(
    ("width", "work"),
    [
        ("mxu_ports=1,2", "--set mxus=2 --matmul 512x64x8"),
        ("weight_rows=1,2", "--set hbm_channels=2 --matmul 4x512x64"),
        ("hbm_channels=1,2", "--matmul 512x16x512"),
        ("sublanes=1,2", "model.onnx --shape x=64x64"),
        ("vector_alus=2,4", "model.onnx --shape x=64x64"),
    ],
)
def test_a_sweep_shows_what_a_width_gains_and_costs(ask, width, work):
    body = "a = Mul(x, x) b = Mul(a, a) c = Add(b, a) d = Abs(c) y = Mul(d, x)"
    text = f"g (int32[64, 64] x) => (int32 y) {{ {body} }}"
    onnx.save(onnx.parser.parse_model(f'<opset_import: ["" : 20]> {text}'), "model.onnx")
    narrow, wide = ask(f"sweep v1 --size 16 {work} --over {width}")["points"]
    assert wide["cycles"] < narrow["cycles"] and wide["gates"] > narrow["gates"]


def test_a_sweep(ask, tmp_path):
    assert ask("sweep v1 --matmul 512x512x512 --over size=16,32 --over mxus=1,2 --over name==<b>")[
        "ok"
    ]
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["'=<b>"] * 4
    cycles, gates = ([int(row[key]) for row in rows] for key in ("cycles", "gates"))
    assert cycles == sorted(cycles, reverse=True) and gates == sorted(gates)
    assert len(ElementTree.parse(tmp_path / "sweep.svg").findall(".//{*}circle")) == 4


def test_the_front_has_the_points_that_no_other_beats(ask):
    points = ask("sweep v1 --size 16 --matmul 64x64x16 --over mxus=1,2 --over size=8,16")["points"]
    for x in points:
        others = (y for y in points if y is not x)
        beaten = any(y["area"] <= x["area"] and y["seconds"] <= x["seconds"] for y in others)
        assert x["pareto"] is not beaten
    assert {x["pareto"] for x in points} == {True, False}


def test_presets_batches_contexts_and_pods(ask):
    line = "sweep v3,v5e work.json --size 16 --over context=16,256 --over pod=1,2 --batch 4"
    points = ask(line, json=TINY)["points"]
    seconds = {(x["chip"], x["context"], x["pod"]): x["seconds"] for x in points}
    assert seconds["v5e", "16", "2"] < seconds["v5e", "16", "1"] < seconds["v5e", "256", "1"]
    assert seconds["v3", "16", "1"] != seconds["v5e", "16", "1"]
    assert {x["context"] for x in points if x["pareto"]} == {"16", "256"}
    one, many = ask("sweep v5e work.json --size 16 --context 16 --over batch=1,8")["points"]
    assert many["tokens_per_second"] > 2 * one["tokens_per_second"]


def test_a_key_with_no_effect_draws_a_warning(tmp_path, capsys):
    line = f"sweep v1 --size 16 --matmul 64x64x64 -o {tmp_path}/x.csv --over hbm_gbps=1,2"
    assert main([*line.split(), "--over", "mxus=1,2"]) == 0
    warned = capsys.readouterr().err
    assert "hbm_gbps has no effect" in warned and "--throttle" in warned and "mxus" not in warned
    assert main([*line.split(), "--throttle"]) == 0
    assert "no effect" not in capsys.readouterr().err


def test_links_and_sparsecores_take_area(ask):
    points = ask("sweep v1 --size 16 --matmul 8x8x8 --over links=0,4")["points"]
    points += ask("sweep v5e --size 16 --matmul 8x8x8 --over sparsecores=0,1")["points"]
    for without, including in (points[:2], points[2:]):
        assert including["gates"] > without["gates"] + 30_000 and not including["pareto"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("v1", "--over"),
        ("v1,v2 --over preset=v3", "one place"),
        ("v1,v2 --over chip=v3,v4", "one place"),
        ("v1 --over batch=0", "whole numbers"),
        ("v1 --over batch=2", "go with a config.json"),
        ("v1 --over chip=v1,v9", "v9"),
    ],
)
def test_bad_input_is_named(ask, options, message):
    assert message in ask(f"sweep {options} --matmul 8x8x8", 2)["error"]["message"]
