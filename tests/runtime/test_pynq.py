"""The pynq back end, through a stand-in for PYNQ's interface with the simulated RTL behind it."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tpugen import ChipFault, Device, InputError, SimulatedHbm, ToolError, assemble
from tpugen.arch.registers import REGISTERS
from tpugen.runtime.backends.fast import FastBackend

DDR, REGISTERS_AT = 0x1680_0000, 0x43C0_0000


class Board:
    """Its processor's cache never writes back or refills by itself."""

    __version__ = "3.1"

    def __init__(self, chip):
        self.rtl, self.allocated = FastBackend(chip, SimulatedHbm(base=DDR), None), 0
        self.ip = {
            "tpu": {"type": "tpugen:tpu:tpu_top:1.0", "phys_addr": REGISTERS_AT, "addr_range": 4096}
        }
        self.ip["ps"] = {"type": "xilinx.com:ip:processing_system7:5.5"}

    def Overlay(self, bitstream):
        return SimpleNamespace(ip_dict=self.ip)

    def MMIO(self, address, length):
        assert (address, length) == (REGISTERS_AT, 4096)

        def read(offset):
            self.rtl.run(20)
            return self.rtl.read_register(offset)

        return SimpleNamespace(read=read, write=self.rtl.write_register)

    def allocate(self, shape, dtype):
        board, cache = self, np.zeros(shape, dtype)

        class Buffer(np.ndarray):
            @property
            def device_address(self):
                return DDR + self.ctypes.data - cache.ctypes.data

            def flush(self):
                board.rtl.write_hbm(self.device_address - DDR, self.tobytes())

            def invalidate(self):
                self[:] = np.frombuffer(
                    board.rtl.read_hbm(self.device_address - DDR, self.size), dtype
                )

            def freebuffer(self):
                assert not board.rtl.read_register(REGISTERS["status"].address) & 1, "still busy"
                board.allocated -= 1

        self.allocated += 1
        return cache.view(Buffer)


@pytest.fixture
def board(chip, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pynq", board := Board(chip))
    monkeypatch.setenv("TPUGEN_PORT", str(tmp_path / "tpu.bit"))
    (tmp_path / "tpu.bit").touch()
    return board


on_lean = pytest.mark.parametrize("config", ["lean"])


@on_lean
def test_a_board_runs_programs_and_survives_faults(chip, board, random):
    a, b = random.integers(-128, 128, (9, 13)), random.integers(-128, 128, (13, 7))
    with Device(chip, backend="pynq") as device:
        with pytest.raises(ChipFault, match="host abort"):
            device.execute(assemble("again: addi t0, t0, 1\nj again"), max_cycles=5000)
        for _ in range(2):
            assert (device.matmul(a := -1 - a, b) == a @ b).all()
        assert device.stats.macs == 9 * 13 * 7 and device.stats.tools == {"pynq": "3.1"}
    assert board.allocated == 0


@on_lean
def test_an_interrupted_run_is_stopped_before_its_memory_is_freed(chip, board, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("tpugen.runtime.driver.wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Device(chip, backend="pynq").execute(assemble("again: addi t0, t0, 1\nj again"))
    assert board.allocated == 0


@on_lean
def test_what_a_board_lacks_is_named(chip, board, monkeypatch):
    def refused(error, message, **options):
        with pytest.raises(error, match=message):
            Device(chip, backend="pynq", **options).matmul([[1]], [[1]])

    def no_memory(*arguments):
        raise RuntimeError("Failed to allocate Memory!")

    refused(InputError, "there is no bitstream", port="other.bit")
    monkeypatch.setattr(board, "allocate", no_memory)
    refused(ToolError, "no 256 MiB in one piece")
    del board.ip["tpu"]
    refused(InputError, "must hold one chip of tpugen's, and has 0")
    monkeypatch.setitem(sys.modules, "pynq", None)
    refused(ToolError, "runs on a board with PYNQ")
    monkeypatch.delenv("TPUGEN_PORT")
    refused(InputError, "needs its bitstream")
