"""The lane's Verilog on millions of vectors, which is too many for cocotb."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tpugen import load_chip
from tpugen.arch.vector import Op
from tpugen.flow import verilator
from tpugen.flow.export import export
from tpugen.models.lane import compute
from tpugen.testbench.stimulus import float_pairs

pytestmark = pytest.mark.xdist_group("lane")
LATENCY = 5


@pytest.fixture(scope="module")
def check():
    design = export(load_chip("v2", 4), "vpu_lane")
    paths = [*design.sources, design.waivers, Path(__file__).with_name("lane_driver.cpp")]
    files = {path.name: path.read_bytes() for path in paths}
    flags = ["-LDFLAGS", "-static-libstdc++"]
    built = verilator.compile_model(
        design.top, files, flags, what="compiling a lane", optimise="-O1"
    )

    def check(op, a, b, c):
        alu = op.alus[-1]
        records = np.stack([np.full_like(a, op << 6 * alu), a, b, c], axis=1)
        records = np.pad(records, ((0, LATENCY - 1), (0, 0)))
        ran = subprocess.run(
            built.path / verilator.PRODUCT, input=records.tobytes(), capture_output=True
        )
        got = np.frombuffer(ran.stdout, np.uint32).reshape(-1, 2)[LATENCY - 1 :, alu]
        want = compute(op, a, b, c)
        assert got.shape == want.shape
        wrong = [
            f"{a[i]:#x}, {b[i]:#x}, {c[i]}: {got[i]:#x}, not {want[i]:#x}"
            for i in np.flatnonzero(got != want)[:3]
        ]
        assert not wrong

    return check


@pytest.mark.parametrize("op", [op for op in Op if op >= Op.RANDOM], ids=lambda op: op.name)
def test_a_million_directed_and_random_vectors(check, random, op):
    a, b = float_pairs(random, 1_000_000)
    if op in (Op.TO_FLOAT, Op.REQUANTIZE):  # integers of every length
        a, b = (
            (x.view(np.int32) >> random.integers(0, 32, len(x), np.int32)).view(np.uint32)
            for x in (a, b)
        )
    if op in (Op.TO_E4M3, Op.TO_E5M2):
        b = b & 1
    check(op, a, b, random.integers(0, 64, len(a), np.uint32))


@pytest.mark.parametrize(
    "op", [op for op in Op if op >= Op.TO_FLOAT and op != Op.FMUL], ids=lambda op: op.name
)
def test_every_input_of_16_bits(check, op):
    """Every bf16, and every 8-bit and 16-bit integer or FP8 code, with and without saturation."""
    codes = np.arange(1 << 16, dtype=np.uint32)
    a = np.tile(np.concatenate([codes << 16, codes, codes.astype(np.int16).astype(np.uint32)]), 2)
    check(op, a, np.repeat(np.uint32([0, 1]), len(a) // 2), 0 * a)


@pytest.mark.parametrize("op", [Op.FADD, Op.FSUB, Op.FMUL], ids=lambda op: op.name)
@pytest.mark.parametrize("left", [Op.FROM_E4M3, Op.FROM_E5M2], ids=["e4m3", "e5m2"])
@pytest.mark.parametrize("right", [Op.FROM_E4M3, Op.FROM_E5M2], ids=["e4m3", "e5m2"])
def test_every_pair_of_fp8_values(check, op, left, right):
    a, b = np.divmod(np.arange(1 << 16, dtype=np.uint32), 256)
    check(op, compute(left, a, a, a), compute(right, b, b, b), 0 * a)
