"""No command loses a file: not on a full disk, and not by being told to."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tpugen import InputError, ToolError
from tpugen.arch.files import write_files
from tpugen.cli import main
from tpugen.runtime.backends.waves import deliver_waves

MODEL = "v5e --size 4 --backend model"
RUN = f"run {MODEL} m.onnx -i x=x.npy"
SWEEP = "sweep v5e --size 8 --matmul 8x8x8 --over mxus=1,2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = '<opset_import: ["" : 20]> g (float[30, 30] x) => (float[30, 30] y) { y = Mul(x, w) }'
    model, ones = onnx.parser.parse_model(text), np.ones((30, 30), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(ones, "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    np.save("x.npy", ones)
    Path("my.yaml").write_text("base: v1\nsize: 4\n")
    Path("p.s").write_text("ecall\n")
    Path("net.csv").write_text("Layer,M,N,K\nfirst,8,8,8\n")
    Path("mine.svg").write_text("<svg>a drawing</svg>")
    Path("link.npy").symlink_to("x.npy")
    os.link("x.npy", "hard.npy")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        *(f"{RUN} -o {name}" for name in ("m.onnx", "m.data", "x.npy", "link.npy", "hard.npy")),
        *(f"run v1 m.onnx -i x=x.npy --{kind} ./m.onnx" for kind in ("trace", "report", "waves")),
        "matmul my.yaml --random 4x4x4 -o my.yaml",
        f"matmul {MODEL} x.npy x.npy -o x.npy",
        "matmul my.yaml --random 4x4x4 -o new --trace new",
        "exec my.yaml p.s -o p.s",
        "sweep v1 net.csv --over mxus=1 -o net.csv",
        "sweep my.yaml net.csv --over mxus=1 -o my.yaml",
        f"{SWEEP} -o mine.csv",
    ],
)
def test_an_output_never_replaces_an_input_or_a_strangers_file(line, capsys):
    before = everything()
    assert main(line.split()) == 2 and everything() == before
    assert "write" in capsys.readouterr().err


def test_a_bundles_own_chip_file_serves_again_but_is_not_changed():
    assert main(["compile", "my.yaml", "--matmul", "4x4x4", "-o", "job"]) == 0
    again = ["compile", "job/tpu.yaml", "--matmul", "8x8x8", "-o", "job"]
    before = everything()
    assert main([*again, "--set", "mxus=2"]) == 2 and everything() == before
    assert main(again) == 0 and everything() != before


@pytest.mark.parametrize(
    "line",
    [
        f"matmul {MODEL} --random 20x8x20 -o out.npy",
        f"{RUN} -o out.npz",
        f"{SWEEP} -o out.csv",
        "compile my.yaml --matmul 8x8x8 -o job",
        "plan v4 4x4x4 -o plan",
    ],
)
def test_a_full_disk_fails_and_keeps_the_last_result(line):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    assert main(line.split()) == 0
    before, command = everything(), [sys.executable, "-m", "tpugen", *line.split(), "--json"]
    done = subprocess.run(command, preexec_fn=fill_the_disk, capture_output=True)
    assert "cannot write" in json.loads(done.stdout)["error"]["message"]
    assert done.returncode == 2 and everything() == before


def test_a_file_keeps_its_mode_and_its_links():
    Path("x.npy").chmod(0o640)
    write_files({Path("link.npy"): b"new", Path("fresh"): b""})
    assert Path("link.npy").is_symlink() and Path("x.npy").read_bytes() == b"new"
    assert Path("x.npy").stat().st_mode & 0o777 == 0o640
    assert Path("fresh").stat().st_mode == Path("p.s").stat().st_mode


def test_files_are_replaced_together_or_not_at_all():
    def failing():
        yield b"half"
        raise OSError(28, "No space left on device")

    before = everything()
    with pytest.raises(InputError, match=r"cannot write p\.s: No space"):
        write_files({Path("my.yaml"): b"whole", Path("p.s"): failing()})
    assert everything() == before


def test_waves_that_were_cut_short_replace_nothing():
    whole = b"".join(bytes([kind]) + (12).to_bytes(8) + b"data" for kind in (0, 8, 3, 6))
    for length in (0, 13, len(whole) - 1):
        Path("new.fst").write_bytes(whole[:length])
        with pytest.raises(ToolError, match="cut short"):
            deliver_waves(Path("new.fst"), Path("p.s"))
    assert Path("p.s").read_text() == "ecall\n"
    Path("new.fst").write_bytes(whole)
    deliver_waves(Path("new.fst"), Path("p.s"))
    assert Path("p.s").read_bytes() == whole
