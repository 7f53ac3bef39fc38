"""Random programs: the RTL against the model, and the scalar unit against Unicorn."""

import operator
import random as stdlib_random
import re
import subprocess
import sys
from itertools import count

import numpy as np
import pytest
from unicorn import UC_ARCH_RISCV, UC_MODE_RISCV32, Uc

from tpugen import Device, MismatchError, assemble, load_chip
from tpugen.arch.address_map import Space
from tpugen.models import scalar
from tpugen.runtime.backends.verilator import Simulator
from tpugen.runtime.compare import compare
from tpugen.testbench.programs.chips import campaign
from tpugen.testbench.programs.scalar import SMEM_USED, ScalarCode
from tpugen.testbench.programs.trials import draw_trial, run_trial

CONFIGS = ["v1-4", "v5e-4", "v1-8", "v5e-8", "v1-16", "narrow", "two-ports", "wide", "lean"]
PROGRAMS = 20_000


@pytest.mark.parametrize("config", CONFIGS)
def test_rtl_and_model_end_in_the_same_state(chip, seed):
    simulator = Simulator(chip, fast=True)
    for number in range(12):
        assert run_trial(chip, 100_000 * seed + number, simulator).cycles


@pytest.mark.regress
@pytest.mark.parametrize("name", campaign(1, PROGRAMS))
def test_the_campaign(name, seed, record_property):
    chip, programs = campaign(seed, PROGRAMS)[name]
    simulator = Simulator(chip, fast=True)
    runs = (run_trial(chip, 100_000 * seed + number, simulator) for number in range(programs))
    record_property("cycles", sum(stats.cycles for stats in runs))
    record_property("programs", programs)


@pytest.mark.parametrize("config", ["two-ports"])
def test_a_program_keeps_every_link_busy_on_a_ring(chip):
    seed = next(n for n in count() if len(draw_trial(chip, n).plan.neighbours) == 2)
    stats = run_trial(chip, seed, Simulator(chip, fast=True))
    assert sum(link["flits"] > 0 for link in stats.link_counters) >= 10


@pytest.mark.parametrize("config", ["v1-4"])
def test_a_failure_says_how_to_replay_it(chip, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(scalar._OPERATIONS, "xor", operator.or_)
    with pytest.raises(MismatchError, match=r"seed 5: .* memory\[\d+\] is") as caught:
        run_trial(chip, 5, Simulator(chip, fast=True))
    path = re.search(r"make replay GEN=(\S+) SEED=5$", str(caught.value))[1]
    assert load_chip(path) == chip


@pytest.mark.regress
def test_a_replay_writes_waves(tmp_path):
    command = [sys.executable, "-m", "tpugen.testbench.programs", "v1", "--size", "4"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    assert (tmp_path / "build/replay/chip0.fst").stat().st_size > 10_000


@pytest.mark.parametrize("config", ["v1-4"])
@pytest.mark.parametrize("backend", ["model", "fast"])
def test_the_scalar_unit_agrees_with_unicorn(chip, backend, seed):
    device, source = Device(chip, backend=backend), stdlib_random.Random(seed)
    for _ in range(40):
        code, smem = ScalarCode(source), source.randbytes(SMEM_USED)
        lines = [*code.prologue(), *(line for _ in range(60) for line in code.block(8))]
        lines += code.epilogue()
        end = len(assemble("\n".join(lines)).text)
        lines += [f".output smem, uint8, {SMEM_USED}", "li t0, SMEM", "li t1, smem", "set src, t0"]
        lines += ["set dst, t1", f"set length, {SMEM_USED}", "store zero", "ecall", ".data"]
        program = assemble("\n".join([*lines, f".byte {', '.join(map(str, smem))}"]))

        emulator = Uc(UC_ARCH_RISCV, UC_MODE_RISCV32)
        for space, image in ((Space.IMEM, program.text), (Space.SMEM, smem)):
            emulator.mem_map(space.base, chip.capacity(space))
            emulator.mem_write(space.base, image)
        emulator.emu_start(0, end)
        expected = np.frombuffer(emulator.mem_read(Space.SMEM.base, SMEM_USED), np.uint8)
        compare(device.execute(program), {"smem": expected})
