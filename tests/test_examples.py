"""The programs in examples/ run."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tpugen

ROOT = Path(__file__).parents[1]


def test_an_mxu_in_a_users_own_design():
    run_example("own_design.py")


@pytest.mark.regress
def test_a_users_own_design_builds_for_an_ecp5(tmp_path, monkeypatch):
    for tool in ("yosys", "nextpnr-ecp5", "ecppack"):
        path = Path(sys.executable).with_name(f"yowasp-{tool}")
        monkeypatch.setenv(tool.upper().replace("-", "_"), str(path))
    run_example("own_design.py", "--build", tmp_path)
    assert (tmp_path / "top.bit").stat().st_size > 100_000
    assert re.search(r"MULT18X18D: +(9|1[0-6])/", (tmp_path / "top.tim").read_text())


@pytest.mark.parametrize("config", ["v1-8", "v5e-8"])
def test_digits(config):
    printed = run_example("digits.py", config.split("-")[0])
    on_chip, in_numpy = map(float, re.findall(r"([\d.]+)%", printed.splitlines()[-1]))
    assert in_numpy > 93 and abs(on_chip - in_numpy) <= 1


@pytest.mark.regress
def test_the_pallas_tutorial_has_its_examples_figures(tmp_path):
    command = [sys.executable, ROOT / "examples" / "pallas_tutorial.py", tmp_path]
    cycles = re.findall(r"([\d,]+) cycles", subprocess.check_output(command, text=True))
    assert len(cycles) == 4 and all(x in (ROOT / "docs" / "pallas.md").read_text() for x in cycles)


@pytest.mark.parametrize("config", ["v4-4"])
def test_pipeline(config):
    printed = run_example("pipeline.py", "--size", "4")
    assert re.findall(r"([\d,]+) MACs.* ([\d,]+) written", printed) == [
        ("196,608", "0"),
        ("196,608", "24,576"),
    ]


@pytest.mark.parametrize("config", ["v4-4"])
def test_dlrm(config):
    assert float(re.search(r"accuracy +([\d.]+)%", run_example("dlrm.py"))[1]) > 80


@pytest.mark.parametrize("config", ["v1-16"])
def test_roofline(config, tmp_path):
    """With a 32nd of the bandwidth, a 16th of the side takes an 8th of v1's 1,350 cycles."""
    (tmp_path / "chip.yaml").write_text("base: v1\nhbm_gbps: 1.0625")
    printed = run_example("roofline.py", tmp_path / "chip.yaml", "--size", "16")
    rows = [tuple(map(int, row)) for row in re.findall(r"(\d+) +(\d+) +\d+%", printed)]
    assert [batch for batch, _ in rows] == [21, 84, 169, 253]
    for batch, cycles in rows:
        assert cycles == pytest.approx(max(batch, 1349 / 8), abs=1)


@pytest.mark.regress
@pytest.mark.parametrize("name", ["train.py", "pod_data_parallel.py"])
def test_training(name):
    assert float(re.search(r"accuracy +([\d.]+)%", run_example(name))[1]) > 90


@pytest.mark.parametrize(
    ("config", "name"), [("v5e-8", "pod_tensor_parallel.py"), ("v4-4", "pod_embedding.py")]
)
def test_a_layer_over_a_pod(config, name):
    assert "as NumPy's" in run_example(name)


@pytest.mark.parametrize("config", ["v5e-8"])
def test_the_stages_of_a_pipeline_overlap(config):
    printed = run_example("pod_pipeline.py").replace(",", "")
    busy = sum(map(int, re.findall(r"MACs in (\d+)", printed)))
    assert (
        int(re.search(r"cycles +(\d+)", printed)[1]) < 1.1 * busy
    )  # the transfers alone add a quarter


@pytest.mark.regress  # it downloads the model
def test_minilm_on_the_model_is_close_to_fp32(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    networks = importlib.import_module("networks")
    model, inputs = networks.minilm(), networks.minilm_inputs(["A cat sleeps on the sofa.", "Hi"])
    (got,) = tpugen.Device("v5e", 16, "model").run(model, inputs).values()
    (want,) = onnxruntime.InferenceSession(model).run(None, inputs)
    lengths = np.linalg.norm(got, axis=-1) * np.linalg.norm(want, axis=-1)
    assert ((got * want).sum(axis=-1) / lengths)[inputs["attention_mask"] > 0].min() > 0.9995
    assert (got * want).sum() / np.linalg.norm(got) / np.linalg.norm(want) > 0.9995


@pytest.mark.parametrize("config", ["v5e-16"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("similarity.py", r"0\.[6-9]\d+ +The kitten"),
        ("classify_photo.py", "palace|monastery|stupa"),
        ("generate_text.py", "San Francisco"),
    ],
)
def test_a_pretrained_model(config, name, expected):
    assert re.search(expected, run_example(name))


@pytest.mark.regress
@pytest.mark.parametrize("config", ["v5e-16"])
def test_bert_fills_a_mask(config):
    assert re.search(r"0\.[3-9]\d+ +paris", run_example("fill_mask.py", "--size=16", "--tokens=9"))


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "bit-exact" in printed
    return printed
