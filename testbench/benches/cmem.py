"""CMEM, with every core reading and writing at once."""

from tpugen.testbench.banks import share_the_banks
from tpugen.testbench.bench import Bench, scenario


@scenario
async def cores_share_the_banks(bench: Bench) -> None:
    chip = bench.chip
    await share_the_banks(bench, chip.cmem, reads=chip.cores, writes=chip.cores)
