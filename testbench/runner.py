"""Builds a block and runs its bench."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tpugen.arch.chip_file import ChipSpec, load_chip
from tpugen.arch.errors import InputError, MismatchError
from tpugen.arch.progress import working
from tpugen.flow.cocotb_build import LOG_FILE, RESULTS_FILE, WAVES_FILE, build_simulation
from tpugen.flow.export import FILE_LIST, export
from tpugen.flow.process import failure
from tpugen.rtl.blocks import block_name

_PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class BenchResult:
    """The tests that ran, and the folder with their log, JUnit report and any waves."""

    passed: tuple[str, ...]
    folder: Path


def run_bench(
    block: str,
    chip: ChipSpec,
    sources: _PathLike | Iterable[_PathLike] | None = None,
    *,
    simulator: str = "verilator",
    seed: int = 1,
    waves: bool = False,
    folder: _PathLike | None = None,
    module: str | None = None,
    rounds: int = 0,
) -> BenchResult:
    """Runs the cocotb bench of ``block``, as ``chip`` configures it.

    ``sources`` is Verilog to test in place of a fresh export: the files, or a folder that
    ``tpugen generate --block`` filled. ``module`` names cocotb tests to run in place of ours.
    Each scenario runs ``rounds`` more times, each with one port that lags.
    Raises :class:`MismatchError` if a test fails, or if none ran.
    """
    block, chip, simulator = block_name(block), load_chip(chip), simulator.strip().lower()
    files = None if sources is None else _source_files(sources)
    design = export(chip, block) if files is None else export(chip, block, _prefix(files, block))
    simulation = build_simulation(simulator, design, sources=files, waves=waves)
    folder = Path(folder or Path("build", "benches", f"{block}-{simulator}")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stale in (LOG_FILE, RESULTS_FILE, WAVES_FILE):
            (folder / stale).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None

    settings = {"TPUGEN_BENCH_CHIP": chip.model_dump_json(), "TPUGEN_BENCH_BLOCK": block}
    settings["TPUGEN_BENCH_ROUNDS"] = str(rounds)
    settings["COCOTB_MAX_FAILURES"] = "1"  # only the first is reported
    module = module or f"tpugen.testbench.benches.{block}"
    process = simulation.start(module, folder, seed=seed, settings=settings)
    try:
        with working(f"running the {block} bench on {simulator}"):
            status = process.wait()
    finally:
        process.end()

    where = f"the {block} bench on {simulator}, with seed {seed}"
    if not (folder / RESULTS_FILE).exists():
        raise MismatchError(f"{where} ran no test: {failure('cocotb', folder / LOG_FILE)}")
    passed = _passed(folder, where)
    if status:
        raise failure(simulator, folder / LOG_FILE)
    return BenchResult(passed, folder)


def _source_files(sources: _PathLike | Iterable[_PathLike]) -> list[Path]:
    if isinstance(sources, str | os.PathLike):
        listing = Path(sources, FILE_LIST)
        listed = listing.read_text().split() if listing.is_file() else None
        sources = [listing.parent / name for name in listed] if listed else [sources]
    files = [Path(source) for source in sources]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"{missing[0]} is neither a Verilog file nor a folder with {FILE_LIST}")
    return files


def _prefix(files: list[Path], block: str) -> str:
    """The ``--name`` that ``files`` were exported with."""
    text = "\n".join(file.read_text(errors="replace") for file in files)
    if not (prefixes := re.findall(rf"\bmodule\s+(\w+)_{block}\b", text)):
        raise InputError(f"the sources have no module such as tpu_{block}, which the bench drives")
    return "tpu" if "tpu" in prefixes else min(prefixes, key=len)


def _passed(folder: Path, where: str) -> tuple[str, ...]:
    cases = list(ElementTree.parse(folder / RESULTS_FILE).iter("testcase"))
    if not cases:
        raise MismatchError(f"{where} ran no test (see {folder / LOG_FILE})")
    for case in cases:
        for outcome in case:
            if outcome.tag in ("failure", "error", "skipped"):
                reason = (outcome.get("message") or outcome.tag)[:500]
                raise MismatchError(
                    f"{case.get('name')} failed in {where}: {reason} (see {folder / LOG_FILE})"
                )
    return tuple(case.get("name", "") for case in cases)
