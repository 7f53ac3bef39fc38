"""Users' own Verilog, on its way to a simulator."""

import pytest

from tpugen import InputError, ToolError, load_chip
from tpugen.flow.export import export_to
from tpugen.testbench import run_bench

CHIP = load_chip("v1", 4)


def test_an_export_under_another_name(tmp_path):
    export_to(tmp_path, CHIP, "smem", "tpu_a")
    assert run_bench("smem", CHIP, tmp_path, simulator="icarus", folder=tmp_path / "run").passed
    with pytest.raises(InputError, match="no module such as tpu_dma"):
        run_bench("dma", CHIP, tmp_path)


def test_a_syntax_error_names_the_users_file(tmp_path):
    (tmp_path / "my smem.v").write_text("module tpu_smem;\nwire = ;\nendmodule\n")
    with pytest.raises(ToolError, match=r"my_smem\.v:2"):
        run_bench("smem", CHIP, tmp_path / "my smem.v", simulator="icarus", folder=tmp_path)
