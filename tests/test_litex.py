"""A chip in a LiteX SoC."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from litex.soc.integration.builder import Builder
from litex_boards.targets.radiona_ulx3s import BaseSoC

from tpugen import InputError, load_chip
from tpugen.litex import add_tpu

EXAMPLE = Path(__file__).parents[1] / "examples" / "litex_soc.py"
CHIP = load_chip("v1", 4, {"axi.ports": 2, "axi.data_width": 32})


def stock_soc(*, with_sdram=True):
    return BaseSoC(integrated_rom_size=4096, integrated_main_ram_size=4096 * (not with_sdram))


def test_it_gets_ports_of_its_own_an_interrupt_and_the_driver(tmp_path):
    soc = stock_soc()
    before = len(soc.sdram.crossbar.masters)
    add_tpu(soc, CHIP)
    builder = Builder(soc, output_dir=tmp_path)
    soc.finalize()
    assert len(soc.sdram.crossbar.masters) == before + 2 and set(soc.bus.masters) <= {
        "cpu_bus0",
        "cpu_bus1",
    }
    assert "TPU_INTERRUPT" in soc.constants and not soc.bus.regions["tpu_regs"].cached
    files = {path.name for path in Path(builder.generated_dir).iterdir()}
    assert files == {"tpu.h", "tpugen_driver.c", "tpugen_driver.h", "tpugen_litex.h"}


def test_what_cannot_be_added():
    for soc, chip, message in (
        (stock_soc(with_sdram=False), CHIP, "call add_sdram before"),
        (stock_soc(), load_chip("v5e", 4), "set links to 0"),
        (stock_soc(), load_chip("v1", 4, {"axi.addr_width": 24}), "addr_width must be 31"),
    ):
        with pytest.raises(InputError, match=message):
            add_tpu(soc, chip)


def example(*arguments):
    return subprocess.run(
        [sys.executable, EXAMPLE, *arguments], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@pytest.mark.regress
def test_the_soc_passes_its_self_test_from_sdram(tmp_path):
    said = dict(re.findall(r"(?m)^(\S+) +(.*)$", example("-o", tmp_path)))
    assert (said["self-test"], said["interrupts"], said["digits"]) == (
        "passed",
        "1",
        said["labels"],
    )
    assert int(said["cycles"]) <= 1.5 * int(said["throttled"].split()[0])


@pytest.mark.regress
def test_the_soc_builds_for_the_ulx3s(tmp_path):
    assert "soc.bit" in example("--ulx3s", "-o", tmp_path)
    assert (tmp_path / "ulx3s" / "soc.bit").stat().st_size > 100_000
