"""Lints and compiles Verilog with Verilator."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tpugen.arch.errors import ToolError
from tpugen.arch.progress import notice
from tpugen.flow.cache import Entry, Kind, Store, cached, digest
from tpugen.flow.export import Export
from tpugen.flow.process import run_process
from tpugen.flow.tools import PLATFORM, child_environment, require

PRODUCT = "simulator"

# RAMs start with random contents, as they would in silicon.
_FLAGS = ("--cc", "--exe", "--prefix", "Vtop", "-O3", "--x-initial", "unique", "--no-timing")
# The C++ compiler is far quicker on short functions, and on wide values that stay whole.
_FLAGS += ("--output-split-cfuncs", "400", "--expand-limit", "4")
_JOBS = f"-j{os.cpu_count() or 1}"
_ONE_FILE_BYTES = 8 << 20
_TILE = re.compile(r"\w+_(1x4|4x4|1x64|64x64)")
_WIDE_TILE = re.compile(r"\w+_(1x4|16x16|1x64)")
_CELL_TILE = re.compile(rb'"(\w+_mxu_cell_(?:4x4|16x16))"')
_REPEATED = re.compile(r"\w+_(mxu|vpu_pipe|core|axi_adapter|sparsecore|sparsecore_tile|ici_link)")
_LARGE_TILE = re.compile(r"\w+_(16x16|64x64)")


def compile_tiles_once(design: Export, *, wide: bool = False) -> tuple[dict[str, bytes], list[str]]:
    """A control file and flags that build each tile of a grid as a library of its own.

    Flat, every cell is compiled separately, which takes minutes at size 16 and hours at 256. The
    same goes for a large block that the design has several of, such as the MXU. Crossing into
    a library takes time in every cycle, so small cells are better in ``wide`` tiles.
    """
    tile = _WIDE_TILE if wide else _TILE
    tiles = [path.stem for path in design.sources if tile.fullmatch(path.stem)]
    return _as_libraries(tiles + [name for name in design.repeated if _REPEATED.fullmatch(name)])


def compile_blocks_once(design: Export) -> tuple[dict[str, bytes], list[str]]:
    """The same for a design without grids, and only for blocks that it has more than two of.

    A second copy is quick to compile.
    """
    many = [name for name, count in design.copies.items() if count > 2]
    return _as_libraries([name for name in many if _REPEATED.fullmatch(name)])


def coverage_options(design: Export) -> tuple[dict[str, bytes], list[str]]:
    """A control file and flags that count lines, and keep every signal for its toggles to be seen.

    Modules that are not inlined share much of their code between instances.
    """
    control = f'`verilator_config\npublic_flat_rd -module "{design.prefix}_*" -var "*"\n'
    inner = (path.stem for path in design.sources if path.stem != design.top)
    control += "".join(f'no_inline -module "{name}"\n' for name in inner)
    flags = ["--coverage-line", "--output-groups", "16", "-Wno-SYMRSVDWORD"]
    return {"signals.vlt": control.encode()}, flags


def _as_libraries(modules: Sequence[str]) -> tuple[dict[str, bytes], list[str]]:
    control = "`verilator_config\n" + "".join(
        f'hier_block -module "{x}"\n' for x in sorted(modules)
    )
    # Every output of a library seems to depend on every input, which looks like a loop.
    return {"tiles.vlt": control.encode()}, ["--hierarchical", "-Wno-UNOPTFLAT"] * bool(modules)


def with_direct_writes(ram: bytes) -> bytes:
    """The RAM's text, writing at once and by whole words where it can.

    Verilator defers each lane of a ``<=`` with a copy of the whole word, which is 2 MB for a row at
    size 256. Nothing can tell the difference, as the only read comes earlier in the same block.
    """
    whole = b"if (&write_enable) words[write_address] = write_data;\n    else if (|write_enable)\n"
    for old, new in ((b"if (|write_enable)\n", whole), (b"] <= write_data", b"] = write_data")):
        assert ram.count(old) == 1
        ram = ram.replace(old, new)
    return ram


def host_flags() -> list[str]:
    """The compiler's flags for this machine's vector instructions. Arm's need none.

    Unlike ``-march=native``, they tell one machine from another in the cache's key.
    """
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    found = {*simd.get("baseline", ()), *simd.get("found", ())}
    levels = {4: {"X86_V4", "AVX512_SKX"}, 3: {"X86_V3", "AVX2"}}
    return [f"-march=x86-64-v{level}" for level, names in levels.items() if found & names][:1]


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
    tool = (PLATFORM, str(verilator.path), verilator.version)
    key = digest(*tool, optimise, *flags, *files, *files.values())

    def build(folder: Path) -> None:
        env, make = child_environment(verilator), ["OPT_GLOBAL=-O1"]
        try:
            ccache = require("ccache")
            env = child_environment(verilator, ccache) | {"CCACHE_DIR": str(Store.CCACHE.path)}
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
        tiles = [name.decode() for name in _CELL_TILE.findall(files.get("tiles.vlt", b""))]
        if "--hierarchical" in flags:
            _verilate_libraries(command, work, tiles, log, env)
        else:
            run_process(command, log=log, env=env)
        # As one file, a library of moderate size compiles in half the time, and ccache finds it
        # again when another chip has the same block.
        for library in (work, *(path for path in work.iterdir() if path.is_dir())):
            if sum(file.stat().st_size for file in library.glob("*.cpp")) < _ONE_FILE_BYTES:
                for listing in library.glob("*_classes.mk"):
                    listing.write_text(f"{listing.read_text()}\nVM_PARALLEL_BUILDS = 0\n")
        # Most of a chip's time goes into its cells, so they get more effort.
        steps = [["-f", "Vtop_hier.mk", f"V{x}/lib{x}.a", "OPT_FAST=-O2"] for x in tiles]
        if loops := [f"{Path(name).stem}.o" for name in files if name.endswith("_loop.cpp")]:
            steps.append(["-f", "Vtop.mk", *loops, "OPT_FAST=-O2"])
        for step in (*steps, ["-f", "Vtop.mk", f"OPT_FAST={optimise}"]):
            run_process(["make", "-C", "work", _JOBS, *make, *step], log=log, env=env)
        (work / PRODUCT).rename(folder / PRODUCT)
        shutil.rmtree(work)

    return cached(Kind.VERILATOR, key, what, build)


def _verilate_libraries(
    command: Sequence[str | Path], work: Path, tiles: list[str], log: Path, env: Mapping[str, str]
) -> None:
    """Plans the libraries with empty tiles, and then makes each from the real sources.

    Verilator's planning visits every signal of every cell, which takes 20 GB for v7.
    """
    texts = {path: path.read_text() for path in (work / f"{name}.v" for name in tiles)}
    for path, text in texts.items():
        path.write_text(_ports_alone(text))
    run_process(command, log=log, env={**env, "MAKE": "true"})
    for path, text in texts.items():
        path.write_text(text)
    make = ["make", "-C", "work", _JOBS, "-f", "Vtop_hier.mk", "hier_verilation"]
    run_process(make, log=log, env=env)


def _ports_alone(module: str) -> str:
    return module.partition("\n);")[0] + "\n);\nendmodule\n"
