"""Every claim about the arithmetic holds, and fails once its block is slightly wrong."""

import re

import pytest

from tpugen import MismatchError
from tpugen.testbench.arithmetic.claims import claims

pytestmark = pytest.mark.regress
CLAIMS = claims()


def ties_go_up(last_bit):
    return rf"\|\s+{last_bit}\)", "| 1'b1)"


# By the start of a claim's name. The first that fits counts.
BREAKS = {
    "sum-v1": (r"(assign adder_a = )north", r"\1north & 32'hfffeffff"),
    **dict.fromkeys(("adder", "sum", "fadd", "fsub"), ties_go_up(r"total_by_1\[4\]")),
    "int8": (r"word\[7\] &", "word[6] &"),
    "bf16": (r"(\$signed\(bf16_exponent\)) <=", r"\1 <"),
    "fp8": (r"> 7'h7e", "> 7'h7d"),
    "packed_products": (r"\{16\{low\[8\]\}\}", "16'h0"),
    "packed_sums": (r"& cells_south_\d_negative", ""),
    "unpack_mxfp4": (r"(assign least = )[^;]*", r"\g<1>1'b0"),
    "unpack": ties_go_up(r"product0\[16\]"),
    "fmul": (r"(assign fmul_rescued = )[^;]*", r"\g<1>1'b0"),
    "to_float": ties_go_up(r"itof_normal_d1\[8\]"),
    "truncate": (r"ftoi_nearest_d1 &", ""),
    "round": ties_go_up(r"ftoi_fixed_d1\[2\]"),
    "to_bf16": ties_go_up(r"a\[16\]"),
    "to_e": ties_go_up(r"to_e\dm\d_fixed_d1\[2\]"),
    "from_e4m3": (r"(a\[6:0\]) > 7'h7e", r"\1 > 7'h7d"),
    "from_e5m2": (r"(a\[6:0\]) > 7'h7c", r"\1 > 7'h7d"),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_claim_holds(name, tmp_path):
    CLAIMS[name].prove(tmp_path)


@pytest.mark.parametrize("name", CLAIMS)
def test_a_claim_can_fail(name, tmp_path):
    change = next(x for start, x in BREAKS.items() if name.startswith(start))
    with pytest.raises(MismatchError, match=r"is false for \w+ = 0x"):
        CLAIMS[name].prove(tmp_path, lambda text: re.sub(*change, text))
