"""Runs each block's bench on its mutants."""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.errors import MismatchError
from tpugen.flow.export import export
from tpugen.testbench.mutation.mutants import Mutant, mutants_in, sample
from tpugen.testbench.programs.chips import LEAN, small_v4
from tpugen.testbench.runner import run_bench

# Another name draws another sample. Add this one's mutants to earlier.yaml first.
SAMPLE = "release 0.2, with ports that lag"
ROUNDS = 6  # of a long run of a bench


@dataclass(frozen=True)
class Target:
    """So many mutants come from those ``modules`` of ``block`` that match, and run its bench.

    They have no statement that the block also has on the chip that this one is ``unlike``.
    """

    block: str
    modules: str
    count: int
    chip: Chip
    unlike: Chip | None = None

    def kinds(self) -> list[list[Mutant]]:
        shared = mutants_in(self.unlike, self.block, self.modules) if self.unlike else {}
        own = mutants_in(self.chip, self.block, self.modules)
        return [mutants for kind, mutants in own.items() if kind not in shared]


# The smallest chips that have all of a block's logic.
_WIDE, _LEAN = small_v4({"formats.int8": 2}), load_chip("v1", 8, LEAN)
_LINKED = load_chip("v1", 4, {"links": 4, "hbm_channels": 2})

# For each block: the modules that are its own and not those of a smaller block, and their share.
_FLOAT_ADDER = r"(?!.*_(fp32|fp8_pair)$|sparse_.*_adder$)"
_BLOCKS = {
    "float_adder": (".*", 8),
    "mxu_cell": (f"{_FLOAT_ADDER}.*", 7),
    "mxu": (f"{_FLOAT_ADDER}(?!mxu_cell).*", 10),
    "unpacker": (".*", 6),
    "matrix_unit": ("(matrix_unit|drainer|weight_feeder).*", 12),
    "vpu_lane": (f"{_FLOAT_ADDER}.*", 10),
    "vpu": ("vpu(?!_lane|_curves).*", 11),
    "scalar": (".*", 10),
    "dispatcher": (".*", 11),
    "dma": (".*", 9),
    "vmem": (".*", 6),
    "smem": (".*", 5),
    "sparsecore_tile": (f"{_FLOAT_ADDER}(?!vpu_curves).*", 11),
    "sparsecore": ("sparsecore(?!_tile).*", 11),
    "sparse_unit": ("sparse_unit.*", 7),
    "ici_link": (".*", 8),
    "ici_router": (".*", 7),
    "ici": ("ici(?!_link|_router).*", 8),
    "axi_adapter": (".*", 9),
    "controller": (".*", 9),
}
_LEAN_SHARES = {"mxu_cell": 2, "mxu": 4, "matrix_unit": 3, "vpu": 4, "dispatcher": 3, "dma": 2}
TARGETS = {
    **{block: Target(block, *share, _WIDE) for block, share in _BLOCKS.items()},
    "core": Target("core", "core(_boot|_sender|_receiver|_hbm_turns)?", 7, _LINKED),
    "top": Target("top", "top", 0, load_chip("v1", 4)),  # earlier samples had both of its kinds
    **{
        f"lean_{block}": Target(block, _BLOCKS[block][0], count, _LEAN, unlike=_WIDE)
        for block, count in _LEAN_SHARES.items()
    },
}


def mutants_of(target: Target) -> list[Mutant]:
    earlier = {name for names in _read("earlier.yaml").values() for name in names.split()}
    return sample(target.kinds(), target.count, salt=SAMPLE, without=earlier)


def harmless_mutants() -> dict[str, dict[str, str]]:
    """Why each of these changes no behaviour, by target and name."""
    return _read("harmless.yaml")


def catch(target: Target, mutant: Mutant | None, folder: Path, rounds: int = 0) -> str | None:
    """The bench's complaint about the mutant, if it has one."""
    chip, block = target.chip, target.block
    sources = export(chip, block).sources
    folder.mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(sources):
        if mutant and path.name == mutant.file:
            sources[index] = folder / path.name
            sources[index].write_text(mutant.apply(path.read_text()))
    try:
        run_bench(block, chip, sources, simulator="icarus", folder=folder, rounds=rounds)
    except MismatchError as error:
        if "ran no test" in str(error):
            raise
        return str(error)
    return None


def _read(name: str) -> dict[str, Any]:
    return yaml.safe_load(resources.files(__package__ or "").joinpath(name).read_text())
