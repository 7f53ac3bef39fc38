"""StableHLO as files, in each form that JAX writes."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jaxlib.mlir.dialects import stablehlo

from tpugen import Device, InputError
from tpugen.cli import main

MODEL = Device("v5e", 4, "model")
X, W = np.arange(6, dtype=np.float32).reshape(2, 3), np.eye(3, 4, dtype=np.float32)
LOWERED = jax.jit(lambda x, w: (jnp.maximum(x @ w - 2, 0), x.argmax())).lower(X, W)
TEXT, WANT = LOWERED.as_text(), np.maximum(X @ W - 2, 0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def forms():
    portable = stablehlo.serialize_portable_artifact_str(TEXT, "1.0.0")
    exported = export.export(jax.jit(lambda x, w: (jnp.maximum(x @ w - 2, 0), x.argmax())))(X, W)
    return {
        "plain.mlir": TEXT.encode(),
        "located.mlir": LOWERED.as_text(debug_info=True).encode(),
        "windows.MLIR": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        "redirected.stablehlo": TEXT.encode("utf-16"),
        "portable.mlirbc": portable,
        "exported.bc": exported.mlir_module_serialized,
    }


def test_every_form_of_file_runs():
    for name, contents in forms().items():
        Path(name).write_bytes(contents)
        outputs = MODEL.run(name, {"arg0": X, "arg1": W})
        assert (outputs["result0"] == WANT).all() and outputs["result1"] == 5, name


def test_the_commands_take_it(capsys):
    Path("f.mlir").write_text(TEXT)
    np.savez("in.npz", arg0=X, arg1=W)
    chip = ["v5e", "f.mlir", "--size", "4"]
    run = ["run", *chip, "--backend", "model", "--input", "in.npz"]
    assert main([*run, "-o", "out.npz"]) == 0
    assert (np.load("out.npz")["result0"] == WANT).all()
    assert main(["compile", *chip, "--input", "in.npz", "-o", "bundle"]) == 0
    assert "result0: float32[2, 4]" in capsys.readouterr().out
    assert main(["estimate", *chip, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cycles"] > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "main"),
        (TEXT[:300], "f.mlir"),
        (TEXT.replace("2x3xf32", "?x3xf32"), "shape|f.mlir"),
        (jax.jit(jnp.fft.fft).lower(X).as_text(), r"fft at f.mlir:\d+"),
    ],
    ids=["empty", "cut short", "dynamic", "lacking"],
)
def test_a_file_that_cannot_run_says_why(text, message):
    Path("f.mlir").write_text(text)
    with pytest.raises(InputError, match=message):
        MODEL.run("f.mlir", {"arg0": X, "arg1": W})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"arg0": X}, r"needs more inputs: arg1: float32\[3, 4\]"),
        ({"arg0": X, "arg1": W, "w": W}, "input.*'w'"),
        ({"arg0": X.T, "arg1": W}, r"the model takes \[2, 3\]"),
    ],
)
def test_inputs_that_do_not_suit(inputs, message):
    Path("f.mlir").write_text(TEXT)
    with pytest.raises(InputError, match=message):
        MODEL.run("f.mlir", inputs)
