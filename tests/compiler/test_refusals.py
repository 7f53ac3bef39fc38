"""Bad models and bad inputs, through the command line."""

import json
import re

import numpy as np
import onnx
import pytest

from tpugen import Device, InputError
from tpugen.cli import main

CHIP = ["v5e", "--size", "4"]


@pytest.fixture
def folder(net, tmp_path, monkeypatch):
    """``net.onnx``, with its weights in ``net.data``, and its input in ``x.npy``."""
    monkeypatch.chdir(tmp_path)
    rows = net.Gather(net.normal(9, 300), net.input(np.array([[3, 1, 4]])))
    model = net.model(net.Relu(net.MatMul(rows, net.normal(300, 5))))
    np.savez("expected.npz", **net.expected(model))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.data")
    np.save("x.npy", net.inputs["x0"])
    return tmp_path


def refused(capsys, *arguments):
    assert main(["run", *CHIP, "--backend", "model", *arguments, "-o", "out.npz"]) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("config", ["v5e-4"])
def test_run_and_compile(config, folder, capsys):
    model = ["net.onnx", "-i", "x0=x.npy"]
    assert main(["run", *CHIP, *model, "-o", "out.npz", "--check", "--dump", "stages"]) == 0
    assert "%  " in capsys.readouterr().out.partition("matmul1")[0]
    assert np.allclose(np.load("out.npz")["relu2"], np.load("expected.npz")["relu2"], atol=0.3)
    assert "contract" in next(folder.glob("stages/*-kernels.txt")).read_text()
    commands = next(folder.glob("stages/*-commands.txt")).read_text()
    assert re.search(r'kernel "gather":.*require.*matmul.*store waits for', commands, re.DOTALL)

    assert main(["compile", *CHIP, *model, "-o", "bundle"]) == 0
    capsys.readouterr()
    assert main(["exec", *CHIP, "bundle", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["check"] == "bit-exact"
    assert {x["name"]: x["macs"] for x in report["layers"]} == {"gather0": 0, "matmul1": 4500}


def test_unsupported_operators_are_all_listed_before_inputs_are_asked_for(net, folder, capsys):
    x = net.NonZero(net.Det(net.Relu(net.Det("x0"))))
    onnx.save(net.model(net.Invented(x)), "odd.onnx")
    message = refused(capsys, "odd.onnx")
    assert "Det: 'det3', 'det5'\n  NonZero: 'nonzero6'\n  Invented: 'invented7'" in message


def test_unsupported_settings_are_listed_beside_them(net):
    x = net.input(net.normal(1, 1, 4, 4))
    outputs = net.Det(x), net.Cast(x, to=onnx.TensorProto.COMPLEX64), net.Relu(x, colour=1)
    with pytest.raises(InputError, match=r"(?s)det0.*complex64.*cast1.*attribute colour.*relu2"):
        Device("v5e", 4).run(net.model(*outputs), net.inputs)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (None, "needs more inputs: x0: int64[1, 3]"),
        (np.zeros(3, int), "x0 has the shape [3]; the model takes [1, 3]"),
        (np.zeros((1, 3)), "x0 holds float64; the model takes int64"),
        (np.array([[0, 9, 0]]), "is out of range"),
        (np.array([[0, -10, 0]]), "is out of range"),
        (np.array([[0, 2**32, 0]]), "int32 holds"),
    ],
)
def test_a_bad_input(folder, capsys, array, message):
    np.save("x.npy", array)
    assert message in refused(capsys, "net.onnx", *["-i", "x0=x.npy"] * (array is not None))
    assert not (folder / "out.npz").exists()


def test_a_truncated_model(folder, capsys):
    whole = (folder / "net.onnx").read_bytes()
    for length in range(0, len(whole), 7):
        (folder / "cut.onnx").write_bytes(whole[:length])
        assert "truncated" in refused(capsys, "cut.onnx", "-i", "x0=x.npy")
    (folder / "net.data").write_bytes(bytes(100))
    assert "'net.data' is truncated" in refused(capsys, "net.onnx", "-i", "x0=x.npy")
    (folder / "net.data").unlink()
    assert "has no such file" in refused(capsys, "net.onnx", "-i", "x0=x.npy")


@pytest.mark.parametrize("location", ["../net.data", "{folder}/net.data", "link.data"])
def test_external_data_stays_in_the_model_s_folder(folder, capsys, location):
    model = onnx.load("net.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=folder)
    (folder / "inner").mkdir()
    (folder / "inner/link.data").symlink_to(folder / "net.data")
    (folder / "inner/net.onnx").write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refused(capsys, "inner/net.onnx", "-i", "x0=x.npy")


def test_a_model_in_a_cache_of_links(folder):
    (folder / "snapshot").mkdir()
    for name in ("net.onnx", "net.data"):
        (folder / "snapshot" / name).symlink_to(folder / name)
    assert main(["run", *CHIP, "--backend", "model", "snapshot/net.onnx", "-i", "x0=x.npy"]) == 0


def test_a_model_in_hugging_faces_shared_blobs(folder, capsys):
    snapshot = folder / "hub/models--owner--name/snapshots/revision/onnx"
    for name in ("net.onnx", "net.data"):
        shared, own = folder / "hub/blobs" / name[-2:] / name, snapshot.parents[2] / "blobs" / name
        for path in (shared.parent, own.parent, snapshot):
            path.mkdir(parents=True, exist_ok=True)
        shared.hardlink_to(folder / name)
        own.symlink_to(shared)
        (snapshot / name).symlink_to(own)
    arguments = [str(snapshot / "net.onnx"), "-i", "x0=x.npy"]
    assert main(["run", *CHIP, "--backend", "model", *arguments]) == 0
    own.unlink()
    own.symlink_to(folder / "net.data")
    assert "outside the model's folder" in refused(capsys, *arguments)


@pytest.mark.parametrize("rows", [40, 400])
def test_a_model_that_is_too_big(net, rows):
    model = net.model(net.Add(net.input(net.normal(200)), net.normal(rows, 200)))
    with pytest.raises(InputError, match="too big for the chip"):
        Device("v5e", 4, overrides={"hbm": "64 KiB"}).run(model, net.inputs | {"x0": np.ones(200)})


def test_a_shape_may_come_from_a_short_input_but_not_from_data(net):
    x, shape = net.input(net.normal(40)), net.input(np.array([8, 5]))
    device, good = Device("v5e", 4, "model"), net.Reshape(x, shape)
    assert device.run(net.model(good), net.inputs)[good].shape == (8, 5)
    bad = net.Tile(x, net.ArgMax(x))
    with pytest.raises(InputError, match="depends on the data in x0"):
        device.run(net.model(bad), net.inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--dtype", "int8"], "for int8, quantise the model"),
        (["--dtype", "fp8_e4m3"], "cannot multiply fp8_e4m3"),
        (["--precision", "high"], "highest"),
    ],
)
def test_a_bad_option(folder, capsys, options, message):
    assert message in refused(capsys, "net.onnx", "-i", "x0=x.npy", *options)


def test_inputs_may_be_an_archive_or_onnxs_own_tensors(folder, capsys):
    x, run = np.load("x.npy"), ["run", *CHIP, "--backend", "model", "net.onnx", "-i"]
    np.savez("all.npz", x0=x)
    np.savez_compressed("one.NPZ.npz", x)
    (folder / "x.pb").write_bytes(onnx.numpy_helper.from_array(x, "x0").SerializeToString())
    for given in ("all.npz", "x0=all.npz", "x0=one.NPZ.npz", "x.pb", "x0=x.pb"):
        assert main([*run, given]) == 0
    assert "twice" in refused(capsys, "net.onnx", "-i", "all.npz", "-i", "x.pb")
    np.savez("pickled.npz", x0=np.array([{}]))
    assert "never loaded" in refused(capsys, "net.onnx", "-i", "pickled.npz")
    for name in ("all.npz", "x.pb"):
        for length in range(1, len(whole := (folder / name).read_bytes()), 9):
            (folder / f"cut{name}").write_bytes(whole[:length])
            assert "error" in refused(capsys, "net.onnx", "-i", f"x0=cut{name}")
