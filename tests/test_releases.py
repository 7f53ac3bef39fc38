"""Today's code keeps the promises of each release. releases/README.md lists them."""

import contextlib
import importlib
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from pydantic import create_model

import tpugen
from tpugen.arch.chip import Axi, Chip
from tpugen.cli import main
from tpugen.runtime.compare import compare
from tpugen.testbench.programs.chips import WIDE

RELEASES = Path(__file__).parent / "releases"


def stored(pattern, config=None):
    """With ``config``, each comes with the chip that it names, which keeps its builds together."""
    paths = sorted(RELEASES.glob(f"*/{pattern}"))
    assert paths
    return [
        pytest.param(x, *([config(x)] if config else []), id=str(x.relative_to(RELEASES)))
        for x in paths
    ]


@pytest.fixture
def facts(monkeypatch):
    monkeypatch.syspath_prepend(RELEASES.parents[1] / "scripts")
    return importlib.import_module("release_facts").FACTS


@pytest.mark.parametrize("path", stored("*.txt"))
def test_every_recorded_fact_still_holds(path, facts):
    with contextlib.chdir(path.parent):
        today = set(facts[path.stem]())
    promised = path.read_text().splitlines()
    assert len(promised) > 50
    assert not [line for line in promised if line not in today]


@pytest.mark.parametrize("path", stored("chips/*.yaml"))
def test_a_chip_file_keeps_its_settings(path):
    def holds(written, loaded):
        if isinstance(written, dict):
            return all(holds(value, loaded[key]) for key, value in written.items())
        return written == loaded

    written = yaml.safe_load(path.read_text())
    written.pop("base", None)
    assert holds(written, tpugen.load_chip(path).model_dump())


def test_a_new_key_changes_no_hash():
    axi = create_model("Axi", __base__=Axi, outstanding=(int, 4))
    later = create_model("Chip", __base__=Chip, axi=(axi, ...), gears=(int, 1))
    chip = tpugen.load_chip("v4")
    grown = later.model_validate(chip.model_dump())
    assert (grown.config_hash, grown.kernel_target) == (chip.config_hash, chip.kernel_target)


@pytest.mark.parametrize("backend", ["model", "fast"])
@pytest.mark.parametrize(
    ("path", "config"), stored("programs/*.elf", lambda x: x.name.partition(".")[0])
)
def test_a_program_gives_the_same_bits(path, config, backend):
    chip, program = path.parents[1] / "chips" / f"{config}.yaml", tpugen.load_program(path)
    inputs, outputs = (dict(np.load(path.with_suffix(f".{x}.npz"))) for x in ("inputs", "outputs"))
    if "pod" in program.target:
        results = tpugen.Pod(chip, 2, backend=backend).execute(path, inputs)
    else:
        results = [tpugen.Device(chip, backend=backend).execute(path, inputs)]
    for result in results:
        assert result.keys() == outputs.keys()
        compare(result, outputs)


@pytest.mark.parametrize("config", ["wide"])
@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("v5e-4.attention", WIDE),
        *(
            pytest.param(*case, marks=pytest.mark.regress)
            for case in [
                ("v5e-4.attention", {"mxu_ports": 2, "sublanes": 2}),
                ("v1-4.layer", {"weight_rows": 2, "vector_alus": 4, "vmem_subbanks": 8}),
                ("v1-8.assembly", {"sublanes": 8, "hbm_channels": 2}),
                ("v1-4.layer", {"vector_lanes": 1, "narrow_control": True, "macs_per_dsp": 2}),
                ("v5e-4.attention", {"vector_lanes": 2, "random": False}),
            ]
        ),
    ],
)
def test_a_program_gives_the_same_bits_at_other_widths(config, name, widths):
    path, chip = RELEASES / f"0.1/programs/{name}.elf", name.partition(".")[0]
    inputs, outputs = (dict(np.load(path.with_suffix(f".{x}.npz"))) for x in ("inputs", "outputs"))
    device = tpugen.Device(RELEASES / f"0.1/chips/{chip}.yaml", overrides=widths)
    compare(device.execute(path, inputs), outputs)


@pytest.mark.parametrize("backend", ["model", "fast"])
@pytest.mark.parametrize("folder", stored("bundles/*"))
def test_a_bundle_passes_its_test_vector(folder, backend, capsys):
    """runtime/test_bundles.py runs them through the C drivers."""
    assert main(["exec", str(folder / "tpu.yaml"), str(folder), "--backend", backend]) == 0
    assert "bit-exact against the test vector" in capsys.readouterr().out


@pytest.mark.parametrize("folder", stored("plan"))
def test_a_plan_is_made_again_and_replaced(folder, tmp_path):
    for path in folder.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    tpugen.plan_slice("v4", "4x4x8", "twisted", failed=[1]).save(tmp_path)
    then, now = (json.loads((x / "plan.json").read_text()) for x in (folder, tmp_path))
    assert then.items() <= now.items()
    assert np.array_equal(tpugen.load_plan(folder).tables, np.load(tmp_path / "routes.npy"))
