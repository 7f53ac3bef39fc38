"""The serial back end, against the simulated top of the board."""

import os
from pathlib import Path

import pytest
from serial.urlhandler.protocol_loop import Serial as Loop

from tpugen import (
    ChipFault,
    Device,
    InputError,
    MismatchError,
    SimulatedHbm,
    ToolError,
    assemble,
    load_chip,
)
from tpugen.arch.faults import Cause
from tpugen.runtime.backends import serial
from tpugen.testbench import simulated_board

CHIP = load_chip(Path(__file__).parents[2] / "examples" / "chips" / "ulx3s.yaml")


def test_a_board_runs_programs_and_survives_faults(random, monkeypatch):
    a, b = random.integers(-128, 128, (9, 13)), random.integers(-128, 128, (13, 7))
    with simulated_board(CHIP) as port:
        monkeypatch.setenv("TPUGEN_PORT", port)
        with Device(CHIP, backend="serial") as device:
            with pytest.raises(ChipFault) as caught:
                device.execute(assemble("again: addi t0, t0, 1\nj again"), max_cycles=5000)
            assert caught.value.cause is Cause.HOST_ABORT
            assert (device.matmul(a, b) == a @ b).all()
            assert device.stats.macs == 9 * 13 * 7 and 200 < device.stats.cycles < 1000
        other = load_chip(CHIP, overrides={"vmem": "16 KiB"})
        with pytest.raises(MismatchError, match="config_hash"):
            Device(other, backend="serial", port=port).matmul(a, b)


def test_a_port_with_no_board_or_a_garbled_one(monkeypatch):
    monkeypatch.setattr(serial, "_TIMEOUT_SECONDS", 0.05)
    far_end, near_end = os.openpty()
    with pytest.raises(ToolError, match="no board answers"):
        Device(CHIP, backend="serial", port=os.ttyname(near_end)).matmul([[1]], [[1]])
    os.close(far_end), os.close(near_end)
    with pytest.raises(ToolError, match="damaged"):  # it hears only its own echo
        Device(CHIP, backend="serial", port="loop://").matmul([[1]], [[1]])


@pytest.mark.parametrize(
    ("chip", "options", "message"),
    [
        (CHIP, {}, "needs a port"),
        (CHIP, {"port": "no such port"}, "cannot open the serial port"),
        (CHIP, {"port": "loop://", "waves": "x.fst"}, "no signals"),
        (CHIP, {"port": "loop://", "hbm": SimulatedHbm(latency=9)}, "HBM is real"),
        (CHIP, {"port": "loop://", "backend": "model"}, "goes with the serial back end"),
        (load_chip("v5e", 4), {"port": "loop://"}, "links=0"),
        (load_chip("v1", 4), {"port": "loop://"}, "set hbm"),
    ],
)
def test_a_board_that_cannot_be(chip, options, message, monkeypatch):
    monkeypatch.delenv("TPUGEN_PORT", raising=False)
    with pytest.raises(InputError, match=message):
        Device(chip, **{"backend": "serial"} | options).matmul([[1]], [[1]])


def test_the_ports_latency_timer_is_turned_off(monkeypatch):
    asked = []
    monkeypatch.setattr(Loop, "set_low_latency_mode", lambda _, on: asked.append(on), raising=False)
    monkeypatch.setattr(serial.SerialBackend, "write_register", lambda *_: None)
    serial.SerialBackend("loop://").close()
    assert asked == [True]
