import re
import shutil
import subprocess

import pytest

from tpugen import InputError, ToolError, load_chip
from tpugen.flow.export import Export, export, export_to
from tpugen.flow.tools import cxx
from tpugen.flow.verilator import lint
from tpugen.flow.verilog import convert_component
from tpugen.rtl.blocks import BLOCKS

CHIP = load_chip("v1", 4)


def test_the_top_has_the_usual_ports():
    text = (export(CHIP).folder / "tpu_top.v").read_text()
    ports = re.findall(r"^ +(?:input|output) wire (?:\[\d+:0\] )?(\w+)", text, re.MULTILINE)
    assert {"s_axil_rdata", "m00_axi_awaddr", "m00_axi_rlast"} <= set(ports)
    assert {p for p in ports if not p.startswith(("s_axil_", "m00_axi_"))} == {
        "aclk",
        "aresetn",
        "irq",
    }


def test_the_prefix_is_on_every_module_and_macro():
    design = export(CHIP, "mxu", "npu2")
    for path in design.sources:
        assert re.findall(r"^module (\w+)", path.read_text(), re.MULTILINE) == [path.stem]
        assert path.stem.startswith("npu2_")
    macros = re.findall(r"#define (\w+)", (design.folder / "npu2.h").read_text())
    assert macros and all(macro.startswith("NPU2_") for macro in macros)
    assert load_chip(design.folder / "npu2.yaml") == CHIP


def test_exports_repeat_and_hold_no_paths():
    modules = convert_component(BLOCKS["dma"](CHIP), "dma", "tpu")
    for path in export(CHIP, "dma").sources:
        assert path.read_text().endswith(modules[path.stem])
        assert ".py" not in path.read_text()


def test_a_feature_that_a_chip_lacks_has_no_module():
    assert not [path for path in export(CHIP).sources if "fp32" in path.name]
    assert "fmul" not in "".join(path.read_text() for path in export(CHIP).sources)
    for name, features in (("v5e", {"fp32"}), ("v4", {"fp32", "cmem", "signal", "sparse"})):
        names = " ".join(path.name for path in export(load_chip(name, 4)).sources)
        assert set(re.findall("fp32|fp8|cmem|signal|sparse", names)) == features


@pytest.mark.parametrize(("name", "size"), [("v1", 4), ("v1", 16)])
def test_lint(name, size):
    lint(export(load_chip(name, size)))


def test_lint_catches_a_latch(tmp_path):
    folder = shutil.copytree(export(CHIP, "smem").folder, tmp_path / "copy")
    path = folder / "tpu_smem.v"
    latch = "reg held; always @* if (rst) held = word_read;\nendmodule"
    path.write_text(path.read_text().replace("endmodule", latch))
    with pytest.raises(ToolError, match="LATCH"):
        lint(Export(folder, "tpu_smem", "tpu", 0))


def test_exporting_again_replaces_only_our_files(tmp_path):
    export_to(tmp_path, CHIP, "mxu")
    (tmp_path / "tpu_mine.v").write_text("mine")
    export_to(tmp_path, CHIP, "smem")
    assert not (tmp_path / "tpu_mxu.v").exists()
    assert (tmp_path / "tpu_mine.v").read_text() == "mine"

    (tmp_path / "tpu.yaml").write_text("base: v1")
    with pytest.raises(InputError, match=r"did not write .*tpu\.yaml"):
        export_to(tmp_path, CHIP, "mxu")
    assert (tmp_path / "tpu.yaml").read_text() == "base: v1"
    assert (tmp_path / "tpu_smem.v").exists()


def test_an_export_leaves_one_whose_prefix_starts_with_its_own(tmp_path):
    other = export_to(tmp_path, CHIP, "smem", "tpu_a")
    export_to(tmp_path, CHIP, "smem")
    assert all((tmp_path / path.name).exists() for path in other.sources)


def test_the_header_compiles():
    compiler, env = cxx()
    source = '#include "tpu.h"\nstatic_assert(TPU_SIZE == 4 && TPU_FAULT_UNIT_MASK == 0xff00, "");'
    command = [
        *compiler,
        "-fsyntax-only",
        "-Werror",
        "-xc++",
        "-I",
        export(CHIP, "smem").folder,
        "-",
    ]
    assert subprocess.run(command, input=source, text=True, env=env).returncode == 0


def test_every_file_has_its_licence():
    for path in export(CHIP).files:
        if path.name not in ("files.f", "tpu.yaml"):
            assert "SPDX-License-Identifier: MIT" in "".join(path.read_text().splitlines()[:2])


def test_every_module_describes_itself_and_its_ports():
    for path in export(load_chip("v5e", 4)).sources:
        head, ports = re.match(r"(?s)(.*?)\nmodule (.*?)\n\);", path.read_text()).groups()
        assert len(head.splitlines()) > 2, path.name
        assert re.search(r"\n    // \w+: [A-Z]", ports), path.name


def test_fields_go_by_name():
    text = (export(CHIP, "vpu").folder / "tpu_vpu_pipe.v").read_text()
    assert re.search(r"// step: One cycle of a bundle.\n +// +\[0\] bundle.starts_loop, ", text)
    assert "step_offsets_1 = step[" in text
    logic = [line for line in text.splitlines() if not re.search(r"wire .*step_\w+ = step\[", line)]
    assert not [line for line in logic if re.search(r"\bstep\[", line)]


def test_a_part_of_an_expression_is_named_after_nothing_but_its_one_user():
    text = (export(CHIP, "scalar").folder / "tpu_scalar.v").read_text()
    uses = dict(re.findall(r"assign (is_\w+) = ([^;]*);", text))
    assert "is_addi" in uses
    for name, value in uses.items():
        assert all(other.startswith(f"{name}_t") for other in re.findall(r"\bis_\w+", value))


def test_an_export_for_an_asic_has_no_initial_values():
    initial = re.compile(r"(?m)^ +(output )?reg [^;,]*=|^ *initial\b")
    plain, bare = (export(CHIP, initialise=x).sources for x in (True, False))
    assert any(initial.search(path.read_text()) for path in plain)
    assert not any(initial.search(path.read_text()) for path in bare)
