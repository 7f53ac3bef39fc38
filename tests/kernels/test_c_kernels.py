"""Variables in C kernels, as a linker lays them out."""

import re

import numpy as np
import pytest

from tpugen import Device, InputError, load_program, to_elf
from tpugen.compiler.interface import Compiled
from tpugen.flow import c_kernels
from tpugen.kernels.formats.bundle import load_bundle
from tpugen.runtime.host.bundles import bundle_of, write_bundle

KERNEL = """
#include "tpu.h"
#define IN_HBM __attribute__((section(".hbm")))
IN_HBM int out[4];
%s
int main(void) {
  words[0] += 7;
  TPU_SET(TPU_OPERAND_SRC, words);
  TPU_SET(TPU_OPERAND_DST, out);
  TPU_SET(TPU_OPERAND_LENGTH, sizeof words);
  TPU_STORE();
  return 0;
}
"""
DEVICE = Device("v1", 4, "model")


@pytest.fixture
def build(tmp_path):
    def build(declarations):
        (tmp_path / "kernel.c").write_text(KERNEL % declarations)
        return c_kernels.open_program(DEVICE.chip, tmp_path / "kernel.c")

    return build


def run(program, **inputs):
    return {name: x.view(np.int32).tolist() for name, x in DEVICE.execute(program, inputs).items()}


@pytest.mark.parametrize("one_segment", [False, True])
@pytest.mark.parametrize(
    ("declarations", "expected"),
    [
        ("int words[4] = {1, 2, 3, 4};", [8, 2, 3, 4]),
        ("int words[4];", [7, 0, 0, 0]),
        ("int before = 5; static int words[4];", [7, 0, 0, 0]),
    ],
)
def test_globals_start_afresh_in_each_run(declarations, expected, one_segment, build, monkeypatch):
    """A user's own script may leave the linker to run SMEM and HBM together."""
    if one_segment:
        script = re.sub(r"PHDRS.*| :\w+", "", c_kernels._SCRIPT)
        monkeypatch.setattr(c_kernels, "_SCRIPT", script.replace(".hbm :", ".hbm (NOLOAD) :"))
    program = build(declarations)
    assert run(program) == run(program) == {"out": expected}


def test_initial_values_in_hbm_last_through_every_format(build, tmp_path):
    program = build("int words[4]; IN_HBM int table[3] = {1, 0, 3}, more[2] = {9};")
    given = {"table": np.int32([4, 5, 6])}
    assert run(program, **given)["table"] == [4, 5, 6]
    (tmp_path / "kernel.elf").write_bytes(to_elf(program))
    write_bundle(tmp_path / "job", DEVICE.chip, bundle_of(DEVICE.chip, Compiled.of(program, given)))
    bundle = load_bundle(tmp_path / "job")
    assert bundle.inputs["table"] == given["table"].tobytes()
    for each in (program, load_program(tmp_path / "kernel.elf"), bundle.program):
        assert run(each) == {"out": [7, 0, 0, 0], "table": [1, 0, 3], "more": [9, 0]}


def test_globals_that_overfill_smem_are_refused(build):
    with pytest.raises(InputError, match="of SMEM"):
        run(build("int words[4]; volatile int large[1 << 20];"))
