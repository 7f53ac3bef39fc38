"""Runs each block's bench on its mutants."""

from importlib import resources
from pathlib import Path

import yaml

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.errors import MismatchError
from tpugen.flow.export import export
from tpugen.testbench.mutation.mutants import Mutant, sample
from tpugen.testbench.programs.chips import small_v4
from tpugen.testbench.runner import run_bench

MUTANTS_PER_BLOCK = 10

# For each block: the modules that are its own, and not those of a smaller block.
MUTATED = {
    "float_adder": "float_adder",
    "mxu_cell": "mxu_cell",
    "mxu": "mxu(_(?!cell|.*_\\d+x\\d+).*)?",
    "matrix_unit": "matrix_unit.*",
    "vpu_lane": "vpu_lane(?!.*_fp).*",
    "vpu": "vpu(?!_lane).*",
    "scalar": "scalar.*",
    "dispatcher": "dispatcher.*",
    "dma": "dma.*",
    "vmem": "vmem.*",
    "smem": "smem.*",
    "sparsecore_tile": "sparsecore_tile.*",
    "sparsecore": "sparsecore(?!_tile).*",
    "sparse_unit": "sparse_unit.*",
    "ici_link": "ici_link.*",
    "ici_router": "ici_router.*",
    "ici": "ici(?!_link|_router).*",
    "axi_adapter": "axi_adapter.*",
    "controller": "controller.*",
    "core": "core(_boot|_sender|_receiver)?",
}


def mutated_chip(block: str) -> Chip:
    """The smallest that has all of the block's logic."""
    return load_chip("v1", 4, {"links": 4}) if block == "core" else small_v4({"formats.int8": 2})


def mutants_of(block: str) -> list[Mutant]:
    return sample(mutated_chip(block), block, MUTATED[block], MUTANTS_PER_BLOCK)


def harmless_mutants() -> dict[str, dict[str, str]]:
    """Why each of these changes no behaviour, by block and name."""
    return yaml.safe_load(resources.files(__package__ or "").joinpath("harmless.yaml").read_text())


def catch(block: str, mutant: Mutant | None, folder: Path) -> str | None:
    """The bench's complaint about the mutant, if it has one."""
    chip = mutated_chip(block)
    sources = export(chip, block).sources
    folder.mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(sources):
        if mutant and path.name == mutant.file:
            sources[index] = folder / path.name
            sources[index].write_text(mutant.apply(path.read_text()))
    try:
        run_bench(block, chip, sources, simulator="icarus", folder=folder)
    except MismatchError as error:
        if "ran no test" in str(error):
            raise
        return str(error)
    return None
