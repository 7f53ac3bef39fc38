"""What is written for Vivado. Tcl runs the scripts, and only records Vivado's commands."""

import re
import subprocess

import pytest

from tpugen import load_chip
from tpugen.flow.export import export_to
from tpugen.flow.tools import require

CHIP = load_chip("v1", 4, {"axi.data_width": 64, "axi.ports": 2})
RECORDER = """
proc unknown {args} {
  puts [join $args |]
  return [expr {[lindex $args 0] eq "get_property" ? 1 : [lindex $args end]}]
}
rename file real_file
proc file {verb args} { if {$verb ne "copy"} { real_file $verb {*}$args } }
set script [lindex $argv 0]
set argv [lrange $argv 1 end]
source $script
"""


def interfaces(top):
    pattern = r'X_INTERFACE_INFO = "\S+ (\w+) (\w+)" \*\)\n(?:.*PARAMETER.*\n)?.* (\w+),?\n'
    return {port: (bus, signal) for bus, signal, port in re.findall(pattern, top)}


def test_every_port_of_the_top_names_its_interface(tmp_path):
    top = (export_to(tmp_path, CHIP).folder / "tpu_top.v").read_text()
    found = interfaces(top)
    assert list(found) == re.findall(r"(?m)^ +(?:in|out)put .* (\w+),?$", top)
    assert (found["m01_axi_rlast"], found["irq"]) == (("m01_axi", "RLAST"), ("irq", "INTERRUPT"))
    assert "ASSOCIATED_BUSIF s_axil:m00_axi:m01_axi," in top and "POLARITY ACTIVE_LOW" in top


def test_the_block_design_joins_every_interface(tmp_path):
    folder = tmp_path / "my [chip]"
    design = export_to(folder, CHIP, prefix="npu")
    (tmp_path / "recorder.tcl").write_text(RECORDER)
    tclsh = require("yosys").path.with_name("tclsh")
    command = [tclsh, tmp_path / "recorder.tcl", folder / "npu_zynq.tcl", "xc7z045", "150"]
    calls = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(f"add_files|-norecurse|{{{folder / x.name}}}" in calls for x in design.sources)
    assert "-vlnv|tpugen:npu:npu_top|tpu" in calls and "-vendor|tpugen|-library|npu" in calls
    assert "-part|xc7z045" in calls and "FREQMHZ|150" in calls and "S_AXI_HP1|1" in calls
    buses = {bus for bus, _ in interfaces((folder / "npu_top.v").read_text()).values()}
    assert set(re.findall(r"\btpu/(\w+)", calls)) == buses


@pytest.mark.parametrize(("block", "scripts"), [("top", ["tpu_package.tcl"]), ("smem", [])])
def test_only_a_chip_that_suits_a_zynq_has_a_block_design(block, scripts, tmp_path):
    export_to(tmp_path, load_chip(CHIP, overrides={"axi.ports": 8}), block)
    assert [path.name for path in tmp_path.glob("*.tcl")] == scripts
