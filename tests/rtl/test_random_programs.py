"""Random programs: the RTL against the model, and the scalar unit against Unicorn."""

import random as stdlib_random

import numpy as np
import pytest
from unicorn import UC_ARCH_RISCV, UC_MODE_RISCV32, Uc

from tpugen import Device, assemble
from tpugen.arch.address_map import Space
from tpugen.runtime.compare import compare
from tpugen.testbench.random_program import random_program
from tpugen.testbench.random_scalar import SMEM_USED, ScalarCode

CONFIGS = ["v1-4", "v5e-4", "v1-8", "v5e-8", "v1-16", "narrow", "two-ports"]
UNTIMED = (
    "instructions",
    "hbm_read_bytes",
    "hbm_write_bytes",
    "sent_bytes",
    "macs_int8",
    "macs_bf16",
    "macs_fp8",
)


def check(chip, hbm, seeds):
    model = Device(chip, backend="model")
    with Device(chip, backend="fast", hbm=hbm) as device:
        for seed in seeds:
            case = random_program(chip, seed)
            got, want = (d.execute(case.program, case.inputs)["memory"] for d in (device, model))
            compare({f"seed {seed}": got}, {f"seed {seed}": want})
            for name in UNTIMED:
                assert device.stats.counters[name] == model.stats.counters[name], (seed, name)


@pytest.mark.parametrize("config", CONFIGS)
def test_rtl_and_model_end_in_the_same_state(chip, rough_hbm, seed):
    check(chip, rough_hbm, range(1000 * seed, 1000 * seed + 15))
    check(chip, None, range(1000 * seed + 15, 1000 * seed + 30))


@pytest.mark.regress
@pytest.mark.parametrize("config", [*CONFIGS, "v5e-16"])
def test_many_more_programs(chip, rough_hbm, seed):
    check(chip, rough_hbm, range(1000 * seed + 30, 1000 * seed + 330))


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
