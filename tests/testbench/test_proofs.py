"""Every proof holds, reaches its covers, and fails once its block is broken."""

import re

import pytest

from tpugen.testbench.formal.proofs import PROOFS
from tpugen.testbench.formal.run import prove, refute

NAMES = [pytest.param(x, marks=[pytest.mark.regress] * (x == "link")) for x in PROOFS]
BREAKS = {
    "fifo": (r"read_at <= read_at \+", "read_at <= read_at -"),
    "skid_buffer": (r"(tail_ready = )[^;]*", r"\g<1>1'b1"),
    "arbiter": (r"(arbiter_locked <= )[^;]*", r"\g<1>1'b0"),
    "semaphores": (r"(met <= \(\(\w+) & \w+", r"\1"),
    "axi_reader": (r"& \(~stop\)", ""),
    "axi_writer": (r"(assign last = )", r"\1~"),
    "link": (r"(assign taken = )[^;]*", r"\1current"),
}


@pytest.mark.parametrize("name", NAMES)
def test_a_proof_holds(name, tmp_path):
    assert prove(name, tmp_path) >= 2


@pytest.mark.parametrize("name", NAMES)
def test_a_proof_can_fail(name, tmp_path):
    assert refute(name, tmp_path, lambda text: re.sub(*BREAKS[name], text))
