"""Lints and compiles Verilog with Verilator."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tpugen.arch.errors import ToolError
from tpugen.flow.cache import Entry, cache_root, cached, digest
from tpugen.flow.export import Export
from tpugen.flow.process import run_process
from tpugen.flow.progress import notice
from tpugen.flow.tools import child_environment, require

PRODUCT = "simulator"

# RAMs start with random contents, as they would in silicon.
_FLAGS = ("--cc", "--exe", "--prefix", "Vtop", "-O3", "--x-initial", "unique", "--no-timing")
# The C++ compiler is far quicker on short functions, and on wide values that stay whole.
_FLAGS += ("--output-split-cfuncs", "400", "--expand-limit", "4")
_JOBS = f"-j{os.cpu_count() or 1}"
_ONE_FILE_BYTES = 8 << 20
_TILE = re.compile(r"\w+_(1x4|4x4|1x64|64x64)")
_REPEATED = re.compile(r"\w+_(mxu|core|axi_adapter|sparsecore|sparsecore_tile|ici_link)")
_LARGE_TILE = re.compile(r"\w+_(16x16|64x64)")


def compile_tiles_once(design: Export) -> tuple[dict[str, bytes], list[str]]:
    """A control file and flags that build each tile of a grid as a library of its own.

    Flat, every cell is compiled separately, which takes minutes at size 16 and hours at 256. The
    same goes for a large block that the design has several of, such as the MXU.
    """
    repeated = design.repeated
    tiles = [
        name
        for name in (path.stem for path in design.sources)
        if _TILE.fullmatch(name) or (_REPEATED.fullmatch(name) and name in repeated)
    ]
    control = "`verilator_config\n" + "".join(f'hier_block -module "{tile}"\n' for tile in tiles)
    # Every output of a library seems to depend on every input, which looks like a loop.
    return {"tiles.vlt": control.encode()}, ["--hierarchical", "-Wno-UNOPTFLAT"] * bool(tiles)


def lint(design: Export) -> None:
    """Raises :class:`ToolError` for any warning that the export's waivers do not cover.

    A large grid is checked a tile at a time, with only its ports standing in for the tile inside
    it. From size 64, so is each kind of block that a chip repeats. That misses nothing but a
    combinational loop that passes through such a tile or block.
    """
    verilator = require("verilator")
    folder = Path(tempfile.mkdtemp(prefix="tpugen-lint-"))
    large = [path for path in design.sources if _LARGE_TILE.fullmatch(path.stem)]
    if any(path.stem.endswith("_64x64") for path in large):
        inner = (path for path in design.sources if path.stem != design.top)
        large += [p for p in inner if _REPEATED.fullmatch(p.stem) or p.stem.endswith("_1x16")]
    for path in large:
        (folder / path.name).write_text(_ports_alone(path.read_text()))
    for top in (design.top, *(path.stem for path in large)):
        stubbed = [path for path in large if path.stem != top]
        sources = [folder / path.name if path in stubbed else path for path in design.sources]
        command = [verilator.path, "--lint-only", "--top-module", top, design.waivers, *sources]
        run_process(command, log=folder / "lint.log", env=child_environment(verilator))
    shutil.rmtree(folder)


def compile_model(
    top: str,
    files: Mapping[str, bytes],
    flags: Sequence[str],
    *,
    what: str,
    optimise: str,
) -> Entry:
    """Builds ``files`` (Verilog, C++ and control files, by name) into ``PRODUCT``, once."""
    verilator = require("verilator")
    flags = [*_FLAGS, "--top-module", top, *flags]
    if (prefix := verilator.prefix) and "--trace-fst" in flags:  # for its compression libraries
        flags += ["-CFLAGS", f"-I{prefix}/include"]
        flags += ["-LDFLAGS", f"-L{prefix}/lib -Wl,-rpath,{prefix}/lib"]
    key = digest(str(verilator.path), verilator.version, optimise, *flags, *files, *files.values())

    def build(folder: Path) -> None:
        env, make = child_environment(verilator), ["OPT_GLOBAL=-O1"]
        try:
            ccache = require("ccache")
            env = child_environment(verilator, ccache) | {
                "CCACHE_DIR": str(cache_root() / "ccache")
            }
            make.append("OBJCACHE=ccache")
        except ToolError:
            notice("building without ccache, which is slower")
        work, log = folder / "work", folder / "build.log"
        work.mkdir()
        for name, contents in files.items():
            (work / name).write_bytes(contents)
        inputs = [f"work/{name}" for name in files if not name.endswith(".h")]
        inputs.sort(key=lambda name: not name.endswith(".vlt"))
        command = [verilator.path, *flags, "-Mdir", "work", "-o", PRODUCT, *inputs]
        if "--hierarchical" in flags:
            _verilate_libraries(command, work, log, env)
        else:
            run_process(command, log=log, env=env)
        # As one file, a library of moderate size compiles in half the time, and ccache finds it
        # again when another chip has the same block.
        libraries = [work, *(path for path in work.iterdir() if path.is_dir())]
        if all(sum(f.stat().st_size for f in x.glob("*.cpp")) < _ONE_FILE_BYTES for x in libraries):
            make.append("VM_PARALLEL_BUILDS=0")
        # Most of a chip's time goes into the smallest tile of the MXU, so that gets more effort.
        steps = [
            ["-f", "Vtop_hier.mk", f"{tile.name}/lib{tile.name[1:]}.a", "OPT_FAST=-O2"]
            for tile in work.glob("V*_mxu_cell_4x4")
        ]
        for step in (*steps, ["-f", "Vtop.mk", f"OPT_FAST={optimise}"]):
            run_process(["make", "-C", "work", _JOBS, *make, *step], log=log, env=env)
        (work / PRODUCT).rename(folder / PRODUCT)
        shutil.rmtree(work)

    return cached("verilator", key, what, build)


def _verilate_libraries(
    command: Sequence[str | Path], work: Path, log: Path, env: Mapping[str, str]
) -> None:
    """Plans the libraries with empty tiles, and then makes each from the real sources.

    Verilator's planning visits every signal of every cell, which takes 20 GB for v7.
    """
    tiles = {path: path.read_text() for path in work.glob("*_mxu_cell_4x4.v")}
    for path, text in tiles.items():
        path.write_text(_ports_alone(text))
    run_process(command, log=log, env={**env, "MAKE": "true"})
    for path, text in tiles.items():
        path.write_text(text)
    make = ["make", "-C", "work", _JOBS, "-f", "Vtop_hier.mk", "hier_verilation"]
    run_process(make, log=log, env=env)


def _ports_alone(module: str) -> str:
    return f"{module.partition(');')[0]});\nendmodule\n"
