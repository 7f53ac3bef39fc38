"""Launches the cocotb benches."""

import re
from itertools import product

import pytest

from tpugen import MismatchError, load_chip
from tpugen.flow.cocotb_build import SIMULATORS
from tpugen.flow.export import export_to
from tpugen.rtl.blocks import BLOCKS
from tpugen.testbench import run_bench
from tpugen.testbench.programs.chips import LEAN, WIDE

# Two MXUs show all that four would, and Icarus is slow.
SMALL = load_chip("v5e", 4, {"mxus": 2})
V4 = load_chip("v4", 4, {"sparsecores": 2, "sparse_tiles": 2, "spmem": "16 KiB"})
OTHER = dict.fromkeys(("cmem", "sparsecore_tile", "sparsecore", "sparse_unit"), V4)
OTHER["board"] = load_chip("v1", 4, {"hbm": "64 KiB", "axi.data_width": 32})
LARGE = ("matrix_unit", "vpu", "sparsecore", "sparse_unit", "ici", "core", "board", "top")
SLOW = [(block, "verilator") for block in LARGE]
# The default chip has no FP8, and no second core.
QUICK_VARIANTS = [("mxu", "v7", 4, {}), ("mxu_cell", "v7", 4, {}), ("dma", "v4", 4, {})]
QUICK_VARIANTS += [(block, "v5e", 4, WIDE) for block in ("mxu_cell", "mxu", "vpu", "matrix_unit")]
QUICK_VARIANTS += [("unpacker", "v5e", 4, WIDE)]
QUICK_VARIANTS += [(block, "v1", 8, LEAN) for block in ("mxu_cell", "mxu", "vpu", "dma")]
VARIANTS = [
    *(
        (block, "v1", 8, LEAN)
        for block in ("dispatcher", "vmem", "smem", "axi_adapter", "core", "top")
    ),
    ("matrix_unit", "v1", 8, LEAN | {"mxus": 3}),
    ("matrix_unit", "v5e", 4, {"port_width": 64, "axi.data_width": 64, "links": 0}),
    ("mxu", "v1", 16, {"macs_per_dsp": 2}),
    ("vpu", "v5e", 4, {"vector_lanes": 1}),
    ("vpu", "v1", 16, {"vector_lanes": 4}),
    ("vpu_lane", "v1", 4, {"random": False, "multiplier": False}),
    ("controller", "v1", 4, {"counters": False, "multiplier": False}),
    *((block, "v5e", 4, WIDE) for block in ("dispatcher", "scalar", "controller", "core", "top")),
    ("mxu", "v7", 8, {"mxu_ports": 2, "weight_rows": 2}),
    ("mxu", "v1", 4, {"weight_rows": 2}),
    ("matrix_unit", "v1", 4, {"mxus": 6, "mxu_ports": 2}),
    ("vpu", "v1", 8, {"sublanes": 2}),
    ("vpu", "v1", 8, {"sublanes": 8}),
    ("vmem", "v1", 4, {"vmem_subbanks": 8}),
    ("float_adder", "v2", 4, {"adder_depth": 1}),
    ("float_adder", "v2", 4, {"adder_depth": 2}),
    ("float_adder", "v2", 4, {"adder_depth": 3}),
    ("float_adder", "v2", 4, {"adder_depth": 5}),
    ("mxu", "v1", 8, {}),
    ("mxu", "v3", 4, {}),
    ("mxu", "v4", 4, {}),
    ("mxu", "v7", 4, {"formats": {"int8": 0, "bf16": 0, "fp8": 1}}),
    ("ici", "v4", 4, {"link_width": 16}),
    ("ici", "v5e", 64, {"link_width": 8}),
    ("ici_link", "v4", 64, {}),
    ("dispatcher", "v4", 4, {}),
    ("axi_adapter", "v1", 8, {"axi": {"data_width": 32, "max_burst": 4, "addr_width": 32}}),
    ("axi_adapter", "v1", 64, {}),
    ("vpu", "v1", 8, {}),
    ("dma", "v1", 16, {}),
    ("vmem", "v1", 4, {"vmem": "6 KiB", "vmem_banks": 8}),
    ("controller", "v4", 4, {}),
]


@pytest.mark.parametrize(
    ("block", "simulator"),
    [
        pytest.param(*case, marks=[pytest.mark.regress] * (case in SLOW))
        for case in product(BLOCKS, SIMULATORS)
    ],
)
def test_bench(block, simulator, seed, tmp_path):
    assert run_bench(
        block, OTHER.get(block, SMALL), simulator=simulator, seed=seed, folder=tmp_path
    ).passed


@pytest.mark.parametrize(
    ("block", "name", "size", "overrides"),
    [*QUICK_VARIANTS, *(pytest.param(*case, marks=pytest.mark.regress) for case in VARIANTS)],
)
def test_bench_on_another_chip(block, name, size, overrides, seed, tmp_path):
    chip = load_chip(name, size, overrides)
    assert run_bench(block, chip, simulator="icarus", seed=seed, folder=tmp_path).passed


@pytest.mark.regress
@pytest.mark.parametrize("name", ["v1", "v4", "v7"])
@pytest.mark.parametrize("block", BLOCKS)
def test_bench_at_size_8(block, name, seed, tmp_path, request):
    needs = {"cmem": "64 KiB", "sparsecores": 4} if block in OTHER else {}
    if block.startswith("ici"):
        needs = {"links": 6}
    elif block == "unpacker":
        needs = {"packed_weights": True, "formats.bf16": 1}
    elif block == "board":
        needs = {"cores": 1, "sparsecores": 0, "links": 0, "hbm": "64 KiB"}
    chip, simulator = load_chip(name, 8, needs), request.config.getoption("--simulator")
    assert run_bench(block, chip, simulator=simulator, seed=seed, folder=tmp_path).passed


@pytest.mark.parametrize(
    "simulator", ["icarus", pytest.param("verilator", marks=pytest.mark.regress)]
)
def test_a_users_copy_passes_until_it_is_broken(simulator, tmp_path):
    chip, copy = load_chip("v1", 4), tmp_path / "copy"
    options = {"simulator": simulator, "folder": tmp_path, "waves": True}
    export_to(copy, chip, "mxu")
    assert run_bench("mxu", chip, copy, **options).passed
    assert (tmp_path / "dump.fst").stat().st_size > 1000

    cell = copy / "tpu_mxu_cell.v"
    broken, count = re.subn(r"\$signed\((\w+)\) \* \$signed", r"(\1) * $signed", cell.read_text())
    assert count == 1
    cell.write_text(broken)
    with pytest.raises(MismatchError, match=r"failed in the mxu bench .* seed 1: accumulator"):
        run_bench("mxu", chip, sorted(copy.glob("*.v")), **options)


def test_a_run_with_no_tests_fails(tmp_path):
    with pytest.raises(MismatchError, match="ran no test"):
        run_bench("smem", SMALL, simulator="icarus", folder=tmp_path, module="json")


@pytest.mark.parametrize(
    ("block", "pattern", "broken", "complaint"),
    [
        (
            "smem",
            r"(assign read_answer_payload = )",
            r"\1!read_answer_ready ? 0 : ",
            "offer changed",
        ),
        ("smem", r"(assign read_answer_payload = )", r"\1!read_answer_ready ? 'bx : ", "undefined"),
        ("axi_adapter", r"(assign \w*wlast = )", r"\1~", "wlast does not end|WLAST"),
        ("axi_adapter", r"(assign \w*arburst = )[^;]*", r"\g<1>2'h2", "is not allowed"),
        ("ici_link", r"(tx_data <= )", r"\1tx_last ^ ", "wrong CRC"),
    ],
)
def test_the_monitors_see_a_broken_rule(block, pattern, broken, complaint, tmp_path):
    export_to(copy := tmp_path / "copy", SMALL, block)
    for file in copy.glob("*.v"):
        file.write_text(re.sub(pattern, broken, file.read_text()))
    with pytest.raises(MismatchError, match=complaint):
        run_bench(block, SMALL, copy, simulator="icarus", folder=tmp_path)
