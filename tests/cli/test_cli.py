import io
import json
import os
import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tpugen import Device, load_chip
from tpugen.cli import main
from tpugen.models import mxu

GRAM = Path(__file__).parents[2] / "examples" / "gram.s"
A = np.arange(-32, 32, dtype=np.int8).reshape(8, 8)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)

    def run(line, status=0):
        """Checks the exit status, and gives what the command printed as ``out`` and ``err``."""
        ended, printed = main(shlex.split(line)), capsys.readouterr()
        assert ended == status, printed.err
        return printed

    return run


def test_info(run):
    table = {line[:15].strip(): line[15:].split() for line in run("info").out.splitlines()}
    assert (table["bf16 peak"][-1], table["published peak"][-1]) == ("1153", "2307")
    assert "half their published peak" in " ".join(run("info").out.split())
    Path("chip.yaml").write_text(run("info V1 --size 8 --set mxus=2").out)
    assert load_chip("chip.yaml") == load_chip("v1", 8, {"mxus": 2})


def test_tools(run):
    versions = json.loads(run("tools --json").out)["tools"]
    assert {"verilator", "iverilog", "yosys", "ccache"} <= set(versions)


def test_plan(run):
    out = run("plan v4 4x4x8 --topology twisted --failed 0,2 --failed 3 -o slice --json").out
    assert json.loads(out)["cubes"] == [1, 4]
    assert np.load("slice/routes.npy").shape == (128, 128)
    assert "96, on 48 switches" in run("plan v4 4X4X8").out
    for line, cause in (("v4 4x4x5", "whole cubes"), ("v4 4x4x4 --failed one", "numbers of cubes")):
        assert cause in run(f"plan {line}", status=2).err


@pytest.mark.parametrize("config", ["v1-8"])
def test_compile_and_exec(run, config):
    run("compile v1 --size 8 --matmul 8x8x8 --dtype int8 -o 'my job'")
    assert "bit-exact against the test vector" in run("exec v1 --size 8 'my job'").out
    run("exec v1 --size 8 'my job/bundle.bin' -i a=a.npy -i b=a.npy -o c.npz")
    assert (np.load("c.npz")["c"] == A.astype(int) @ A).all()
    for line, cause in (
        ("exec v1 --size 4 'my job'", "built for size = 8"),
        ("exec v1 --size 8 .", "bundle.bin"),
        ("compile v1 --size 8 -o job", "give a program"),
    ):
        assert cause in run(line, status=2).err


@pytest.mark.parametrize("config", ["v1-8"])
def test_a_kernel_in_c(run, config, random):
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((96, 64), (64, 8)))
    np.save("a.npy", a), np.save("b.npy", b)
    kernel = shlex.quote(str(GRAM.with_name("matmul.c")))
    run(f"exec v1 --size 8 {kernel} -i a=a.npy -i b=b.npy -o c.npz --check")
    assert (np.load("c.npz")["c"].view(np.int32) == (a.astype(int) @ b).ravel()).all()
    Path("bad.c").write_text("int main(void) {\n  return missing;\n}\n")
    error = run("exec v1 --size 8 bad.c", status=2).err
    assert "bad.c:2:10: error: use of undeclared identifier" in error


def test_generate(run):
    run("generate v1 --size 4 --block mxu_cell --name npu -o 'my rtl'")
    assert "npu_mxu_cell.v" in Path("my rtl/files.f").read_text().split()


@pytest.mark.parametrize("config", ["v1-8"])
def test_matmul_and_exec(run, config):
    report = json.loads(run("matmul v1 a.npy a.npy --size 8 -o c.npy --check --json").out)
    assert (report["macs"], report["check"], report["chip"]["size"]) == (512, "bit-exact", 8)
    assert report["mxu_utilization"] == 8 / report["cycles"]
    assert report["rtl_hash"] and report["tools"]["verilator"]
    assert (np.load("c.npy") == A.astype(int) @ A).all()

    out = run(f"exec v1 {shlex.quote(str(GRAM))} --size 8 -i a=a.npy -o out.npz --check").out
    assert "bit-exact" in out
    assert (np.load("out.npz")["c"] == A.astype(int) @ A.T).all()


@pytest.mark.parametrize("config", ["v1-8"])
def test_a_mismatch_fails_the_check(run, config, monkeypatch):
    golden = mxu.matmul
    monkeypatch.setattr(mxu, "matmul", lambda *a, **k: golden(*a, **k) + 1)
    err = run("matmul v1 --random 3x3x3 --size 8 --check -o c.npy", status=1).err
    assert "9 of 9 values differ" in err
    assert not Path("c.npy").exists()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("info v9", 2, "unknown chip 'v9'"),
        ("info missing.yaml", 2, "cannot read missing.yaml"),
        ("info a.npy", 2, "not a text file"),
        ("info v1 --set mxu=2", 2, "did you mean 'mxus'"),
        ("info v1 --set mxus", 2, "KEY=VALUE"),
        ("info v1 --size 512", 2, "from 4 to 256"),
        ("info v1 --colour", 2, "No such option"),
        ("generate v1 -o out --name 'a;b'", 2, "must be a letter"),
        ("generate v1 -o out --block gpu", 2, "unknown block"),
        ("generate v1 -o a.npy", 2, "not a folder"),
        ("matmul v1 a.npy -o out", 2, "two .npy files"),
        ("matmul v1 a.npy a.npy --dtype bf16 -o out", 2, "cannot multiply bf16"),
        ("matmul v1 a.npy tall.npy -o out", 2, "cannot multiply shapes"),
        ("matmul v1 a.npy objects.npy -o out", 2, "pickled objects"),
        ("matmul v1 a.npy pickle.npy -o out", 2, "a pickle"),
        ("matmul v1 a.npy cut.npy -o out", 2, "truncated"),
        ("matmul v1 a.npy table.csv -o out", 2, "table.csv is not a .npy file"),
        ("matmul v1 a.npy bfloat16.npy -o out", 2, "save it as float32"),
        ("matmul v1 a.npy float8_e5m2.npy -o out", 2, "save it as float32"),
        ("matmul v1 a.npy a.npy --waves a.npy/w.fst", 2, "cannot write"),
        pytest.param(f"matmul v1 a.npy a.npy -o {'c' * 300}", 2, "cannot write", id="long file"),
        pytest.param(f"generate v1 -o {'c' * 300}", 2, "cannot write into", id="long folder"),
        ("matmul v1 a.npy none.npy -o out", 2, "cannot read"),
        ("matmul v1 a.npy a.npy -o out/c.npy", 2, "cannot write"),
        ("matmul v1 --random 4x4 -o out", 2, "MxKxN"),
        ("matmul v1 --random 999999x999999x999999 -o out", 2, "too large"),
        ("exec v1 a.npy -o out", 2, "not a text file"),
        ("exec v1 stop.s --size 4 --backend model -o out", 1, "breakpoint"),
        ("matmul v1 a.npy a.npy --size 4 -o out", 3, "verilator is missing"),
        ("matmul v1 a.npy a.npy --size 4 --backend icarus -o out", 3, "iverilog is missing"),
    ],
)
def test_a_failure_gives_one_message_and_no_output(run, monkeypatch, line, status, message):
    monkeypatch.setenv("TPUGEN_TOOLS", "system")
    monkeypatch.setenv("PATH", "")
    np.save("tall.npy", A[:3])
    np.save("objects.npy", np.array([[{}]]))
    Path("pickle.npy").write_bytes(pickle.dumps(A))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-5])
    Path("table.csv").write_text("Price,1")
    for name in ("bfloat16", "float8_e5m2"):
        np.save(name, A.astype(getattr(ml_dtypes, name)))
    Path("stop.s").write_text("ebreak")
    before = sorted(Path().iterdir())

    out, err = run(line, status)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert message in json.loads(run(f"{line} --json", status).out)["error"]["message"]
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt(), 130, "interrupted"), (OSError(28, "Full", "x"), 3, "x: Full")],
)
def test_a_run_that_is_cut_short_still_reports(run, monkeypatch, error, status, message):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(Device, "matmul", fail)
    out, err = run("matmul v1 a.npy a.npy -o c.npy --json", status)
    assert err == f"tpugen: error: {message}\n"
    assert json.loads(out)["error"]["message"] == message
    assert not Path("c.npy").exists()


def test_output_to_a_device_or_a_pipe(run):
    gram = f"exec v1 {shlex.quote(str(GRAM))} --size 8 --backend model -i a=a.npy"
    run(f"{gram} -o {os.devnull}")
    read, write = os.pipe()
    with os.fdopen(read, "rb") as pipe:
        run(f"matmul v1 a.npy a.npy --size 4 --backend model -o /dev/fd/{write}")
        os.close(write)
        assert (np.load(io.BytesIO(pipe.read())) == A.astype(int) @ A).all()


def test_a_command_that_needs_no_rtl_starts_without_the_slow_imports():
    code = "import sys, tpugen.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"amaranth", "onnx"} & {*modules}
