import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from tpugen import ToolError
from tpugen.cli import main
from tpugen.flow import tools
from tpugen.flow.cache import MANIFEST, Kind, cached, lock_of

# Its build is a shell that notes its own process id, then sleeps.
BUILDER = """
import sys
from tpugen.flow.cache import Kind, cached
from tpugen.flow.process import run_process
script = f'echo $$ >> ../builds; touch half; sleep {sys.argv[1]}; touch whole'
build = lambda folder: run_process(["sh", "-c", script], log=folder / "log")
entry = cached(Kind.VERILOG, "key", "building", build)
assert (entry.path / "whole").exists()
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUGEN_CACHE", str(tmp_path))
    return tmp_path


def start(seconds):
    return subprocess.Popen(
        [sys.executable, "-c", BUILDER, str(seconds)],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_concurrent_runs_build_once(cache):
    assert [process.wait() for process in [start(1) for _ in range(3)]] == [0, 0, 0]
    assert len((cache / "verilog" / "builds").read_text().split()) == 1
    assert cached(Kind.VERILOG, "key", "building", pytest.fail).seconds == 0


def test_ctrl_c_ends_the_build_and_leaves_nothing_that_counts(cache):
    process = start(600)
    while not (cache / "verilog" / "key" / "half").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert process.wait() != 0
    with pytest.raises(ProcessLookupError):
        os.kill(int((cache / "verilog" / "builds").read_text()), 0)
    entry = cached(Kind.VERILOG, "key", "building", lambda folder: (folder / "new").touch())
    assert not (entry.path / "half").exists()
    assert (entry.path / "new").exists()


def test_a_build_does_not_outlive_a_killed_process(cache):
    """It would go on writing in a folder that the next process is building in."""
    (cache / "verilog").mkdir()
    os.mkfifo(cache / "verilog" / "alive")
    process = start("20 > ../alive")
    with (cache / "verilog" / "alive").open() as held_by_the_build:
        began = time.monotonic()
        process.kill()
        process.wait()
        held_by_the_build.read()
    assert time.monotonic() - began < 10


def test_ctrl_c_does_not_wait_for_a_download(monkeypatch):
    async def solve(*arguments, **options):
        await asyncio.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(20)

    monkeypatch.delenv("TPUGEN_TOOLS", raising=False)
    monkeypatch.setattr("rattler.solve", solve)
    handler, began = signal.signal(signal.SIGINT, signal.default_int_handler), time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            tools.require("ccache")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - began < 10


def test_a_cache_that_cannot_be_written_is_named(cache):
    (cache / "verilog").touch()
    with pytest.raises(ToolError, match="TPUGEN_CACHE"):
        cached(Kind.VERILOG, "key", "building", print)


@pytest.mark.parametrize(
    ("banner", "usable"), [("Verilator 5.040 2025", True), ("Verilator 5.006", False)]
)
def test_if_installing_fails_a_recent_tool_on_path_will_do(cache, monkeypatch, banner, usable):
    def fail(recipe, prefix):
        raise ToolError("installing it failed (no network)")

    (cache / "verilator").write_text(f"#!/bin/sh\necho {banner}\n")
    (cache / "verilator").chmod(0o755)
    monkeypatch.setenv("PATH", str(cache))
    monkeypatch.setattr(tools, "_install", fail)
    if usable:
        assert tools.require("verilator").version == "5.040"
    else:
        with pytest.raises(ToolError, match=r"5\.006, too old.*no network.*install verilator"):
            tools.require("verilator")


def fill(folder):
    (folder / "inner").mkdir()
    (folder / "inner" / "file").write_text("whole")


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "inner" / "file").write_text("who"),
        lambda folder: (folder / "inner" / "file").write_text("whale"),
        lambda folder: (folder / "inner" / "file").unlink(),
        lambda folder: (folder / "stray.v").touch(),
        lambda folder: (folder / MANIFEST).write_text(""),
    ],
)
def test_a_damaged_entry_is_built_again(damage):
    damage(folder := cached(Kind.VERILOG, "key", "building", fill).path)
    assert cached(Kind.VERILOG, "key", "building", fill).seconds > 0
    assert sorted(x.name for x in folder.iterdir()) == [MANIFEST, "inner"]
    assert (folder / "inner" / "file").read_text() == "whole"


def test_each_kind_of_machine_has_its_own_tools(monkeypatch):
    here = tools.tool_key("yosys", "1")
    monkeypatch.setattr(tools, "PLATFORM", "linux-riscv64")
    assert tools.tool_key("yosys", "1") != here


def test_pruning_takes_only_what_is_old_or_damaged(cache, capsys):
    def ask(*options):
        assert main(["tools", *options, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    def left():
        return sorted(x.name for x in (cache / "verilog").iterdir() if x.is_dir())

    names = ("busy", "damaged", "new", "old", "used")
    folders = {name: cached(Kind.VERILOG, name, "building", fill).path for name in names}
    for name in ("busy", "old", "used"):
        os.utime(folders[name] / MANIFEST, (0, time.time() - 40 * 86400))
    cached(Kind.VERILOG, "used", "building", pytest.fail)
    (folders["damaged"] / "inner" / "file").write_text("")
    (cache / "verilog" / "mine").mkdir()
    assert ask("--cache")["cache"]["kinds"]["verilog"]["entries"] == 5
    with lock_of(folders["busy"]):
        assert ask("--prune")["pruned"]["entries"] == 2
    assert left() == ["busy", "mine", "new", "used"]
    assert ask("--prune", "--days", "0")["cache"]["kinds"] == {} and left() == ["mine"]
