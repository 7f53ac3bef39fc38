"""Liberty files, and netlists on them, with a toy library and a stand-in for OpenSTA."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tpugen import InputError, ToolError, load_chip
from tpugen.cli import main
from tpugen.flow.cells.functions import columns, truth_table
from tpugen.flow.cells.library import read_library
from tpugen.flow.cells.netlist import read_netlist
from tpugen.flow.cells.simulator import GateSimulator
from tpugen.flow.cells.switching import Switching
from tpugen.flow.export import export
from tpugen.flow.synthesis.targets import TARGETS
from tpugen.flow.synthesis.yosys import GATES, synthesise

TOY = Path(__file__).with_name("toy.lib")
CHIP = load_chip("v1", 4)


def changed(tmp_path, old, new):
    text = TOY.read_text()
    assert old in text
    (path := tmp_path / "cells.lib").write_text(text.replace(old, new))
    return path


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("A + B C", lambda a, b, c: a or (b and c)),
        ("A * B ^ C", lambda a, b, c: a and b != c),
        ("!A & B | C'", lambda a, b, c: (not a and b) or not c),
        ("(A+B)'(C+0)", lambda a, b, c: not (a or b) and c),
        ("!(A !B) 1", lambda a, b, c: not (a and not b)),
    ],
)
def test_a_function(function, expected):
    table = truth_table(function, columns("ABC"))
    for row in range(8):
        assert table >> row & 1 == bool(expected(row & 1, row >> 1 & 1, row >> 2))


@pytest.mark.parametrize("function", ["", "A +", "(A", "A)", "D"])
def test_a_broken_function(function):
    with pytest.raises(ValueError, match="cannot read"):
        truth_table(function, columns("ABC"))


@pytest.mark.parametrize(
    ("name", "is_banned"),
    [
        *(
            (f"sky130_fd_sc_hd__{x}", True)
            for x in ("lpflow_inputiso0p_1", "probe_p_8", "sdfxtp_1")
        ),
        *((x, True) for x in ("sky130_fd_sc_hd__dlygate4sd3_1", "SDFF_X1", "PADINC", "CLKBUF1")),
        *(
            (x, False)
            for x in ("sky130_fd_sc_hd__nand2_1", "DFFPOSX1", "AOI22_X1", "sg13g2_dlhq_1")
        ),
    ],
)
def test_cells_are_banned_by_mark_and_by_name(name, is_banned, tmp_path):
    library = read_library(changed(tmp_path, "cell (NAND)", f'cell ("{name}")'))
    assert library.banned == [*[name] * is_banned, "CLAMP"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_library_that_was_saved_on_windows(encoding, tmp_path):
    text = "// A comment of the other kind.\n" + TOY.read_text()
    (path := tmp_path / "cells.lib").write_text(text, encoding, newline="\r\n")
    assert read_library(path).group == read_library(TOY).group


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("library (toy)", "book (toy)", "no library group"),
        ("cell (", "sell (", "no cells"),
        ("  cell (NAND) {", "  cell NAND {", "line 69: cannot read 'cell NAND {'"),
        ("  }\n}\n", "", r"ends inside cell \(LATCH\)"),
        ("area : 12", "area : large", r"area of cell \(DFF\) must be numeric"),
        ('"1ps"', '"1 minute"', "time_unit must be"),
        ("area : 12;", "area : 12; dont_use : true;", "no flip-flop"),
        ('function : "A";', 'function : "!A";', "no buffer"),
    ],
)
def test_a_bad_library(old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        synthesise(
            export(CHIP, "mxu_cell"), TARGETS["generic"], liberty=changed(tmp_path, old, new)
        )


def netlist_of(block, *, clock_gates=False, liberty=TOY):
    design = export(CHIP, block, clock_gates=clock_gates)
    folder = synthesise(design, TARGETS["generic"], liberty=liberty).folder
    return read_netlist(folder / GATES, read_library(liberty))


def test_synthesis_leaves_a_banned_cell_alone(tmp_path):
    allowed = changed(tmp_path, "is_isolation_cell : true;", "")
    for liberty in (TOY, allowed):
        used = {group.cell.name for group in netlist_of("mxu_cell", liberty=liberty).instances}
        assert ("CLAMP" in used) == (liberty is allowed)


def by_hand(tmp_path, *cells):
    """Of (type, path, nets by pin). The nets 2, 3 and 4 are the ports clk, a and y."""
    ways = {"clk": "input", "a": "input", "y": "output"}
    ports = {name: {"direction": way, "bits": [n]} for n, (name, way) in enumerate(ways.items(), 2)}
    listed = [
        {"type": kind, "path": path, "connections": {pin: [net] for pin, net in nets.items()}}
        for kind, path, nets in cells
    ]
    design = {"top": "top", "modules": {"top": {"ports": ports, "cells": listed}}}
    (tmp_path / GATES).write_text(json.dumps(design))
    return read_netlist(tmp_path / GATES, read_library(TOY))


def test_the_energy_of_toggles(tmp_path):
    inverter, register = {"A": 3, "Y": 5}, {"CK": 2, "D": 5, "Q": 4}
    netlist = by_hand(tmp_path, ("INV", "inverter", inverter), ("DFF", "register", register))
    gates = GateSimulator(netlist)
    gates.cycle()
    before = gates.toggles
    for value in (1, 1, 0, 1, 1):
        gates["a"] = value
        gates.cycle()
        assert gates["y"] == 1 - value
    # At 2 V a toggle costs 2 fJ for each fF. Edges take 10 ps, and the inverter drives 3 fF, so its
    # rise costs 7 fJ and its fall 1. The data toggles three times, and the clock ten.
    femtojoules = {
        k: 1e15 * x for k, x in Switching(netlist).joules(gates.toggles - before).items()
    }
    assert femtojoules == pytest.approx({"inverter": 3 * (2 + 4), "register": 3 * 6 + 10 * 4})


def test_a_loop_of_gates_is_refused(tmp_path):
    loop = by_hand(tmp_path, ("NAND", "", {"A": 3, "B": 4, "Y": 5}), ("INV", "", {"A": 5, "Y": 4}))
    with pytest.raises(ToolError, match="combinational loop"):
        GateSimulator(loop)


def test_a_gated_cell_gives_the_same_bits_and_idles_cheaply(random):
    plain, gated = (GateSimulator(netlist_of("mxu_cell", clock_gates=x)) for x in (False, True))

    def run(enables):
        before, sums = (plain.toggles, gated.toggles), set()
        for enable in enables:
            drawn = {x: int(random.integers(1 << plain.width(x))) for x in ("west", "north")}
            for gates in (plain, gated):
                for port, value in {"enable": int(enable), **(drawn if enable else {})}.items():
                    gates[port] = value
                gates.cycle()
            assert (plain["south"], plain["east"]) == (gated["south"], gated["east"])
            sums.add(plain["south"])
        assert len(sums) >= sum(enables)
        pairs = zip((plain, gated), before, strict=True)
        return np.array(
            [sum(Switching(x.netlist).joules(x.toggles - y).values()) for x, y in pairs]
        )

    run(random.random(200) < 0.5)
    without, with_gate = run([False] * 100) / run([True] * 100)
    assert with_gate < 0.01 and without > 10 * with_gate


REPORT = """shortest period 2500.0
  30.0000   30.0000 v g0_7/Q (DFF)
  40.0000 2400.0000 ^ g0_9/D (DFF)
          2400.0000   data arrival time
Total  1.0e-03 2.0e-03 1.0e-09 3.0e-03 100.0%
"""


@pytest.fixture
def synth(tmp_path, monkeypatch, capsys):
    """Runs `tpugen synth` where the only `sta` is one that prints ``says``, if that is given."""
    folders = os.environ["PATH"].split(os.pathsep)
    without = [folder for folder in folders if not shutil.which("sta", path=folder)]
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), *without]))

    def run(*options, says=None, status=0):
        if says is not None:
            script = f'[ "$1" = -version ] && echo 2.0.17 && exit\necho "{says}"\nexit {status}\n'
            (tmp_path / "sta").write_text(f"#!/bin/sh\n{script}")
            (tmp_path / "sta").chmod(0o755)
        common = ["v1", "--size=4", "--block=mxu_cell", "--target=generic", f"--liberty={TOY}"]
        return main(["synth", *common, *options]), *capsys.readouterr()

    return run


def test_timing_and_power_are_reported(synth, tmp_path):
    status, printed, _ = synth("--json", f"--output={tmp_path / 'out'}", says=REPORT)
    report = json.loads(printed)
    assert status == 0 and (tmp_path / "out" / "opensta.log").exists()
    assert (report["fmax_mhz"], report["power_watts"]) == pytest.approx((400, 0.003))
    assert [time for time, _ in report["critical_path"]] == pytest.approx([2.4])
    status, printed, _ = synth()
    assert status == 0 and "Fmax 400.0 MHz" in printed and "Power 0.003 W" in printed


@pytest.mark.parametrize(
    ("says", "status", "message"),
    [
        (None, 0, "`apt install opensta`, or ask for area alone with --area-only"),
        (f"Error: cells.lib, line 3 syntax error\n{REPORT}", 0, "line 3 syntax error"),
        (f"Warning: module X not found.  Creating black box for g1.\n{REPORT}", 0, "black box"),
        (REPORT, 1, "sta failed"),
        ("", 0, "no path with a delay"),
        (REPORT.replace("2500.0", "0.0"), 0, "no path with a delay"),
        (REPORT.replace("3.0e-03", "0.0e+00"), 0, "no power"),
        (REPORT.replace("3.0e-03", "nan"), 0, "no power"),
    ],
)
def test_a_failure_of_opensta_is_never_a_figure(synth, says, status, message):
    ended, printed, complaint = synth("--json", says=says, status=status)
    assert ended == ToolError.exit_status and message in complaint and "fmax_mhz" not in printed


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('timing () {\n        related_pin : "G";', "remark () {", "no delays for LATCH"),
        ("setup_rising", "hold_rising", "no setup time for DFF"),
    ],
)
def test_paths_that_opensta_would_skip(old, new, message, synth, tmp_path):
    liberty = changed(tmp_path, old, new)
    status, _, complaint = synth(f"--liberty={liberty}", "--clock-gates", says=REPORT)
    assert status == InputError.exit_status and message in complaint


def test_area_alone_needs_no_opensta(synth):
    status, printed, _ = synth("--json", "--area-only")
    report = json.loads(printed)
    assert status == 0 and report["area"] > 1000
    assert report["fmax_mhz"] is report["power_watts"] is None
