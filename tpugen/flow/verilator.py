"""Lints and compiles Verilog with Verilator."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tpugen.arch.errors import ToolError
from tpugen.flow.cache import Entry, cache_root, cached, digest, is_cached
from tpugen.flow.export import Export
from tpugen.flow.process import run_process
from tpugen.flow.progress import notice
from tpugen.flow.tools import child_environment, require

PRODUCT = "simulator"

# RAMs start with random contents, as they would in silicon.
_FLAGS = ("--cc", "--exe", "--prefix", "Vtop", "-O3", "--x-initial", "unique", "--no-timing")


def lint(design: Export, extra: Sequence[str] = ()) -> None:
    """Raises :class:`ToolError` for any warning that the export's waivers do not cover."""
    verilator = require("verilator")
    log = Path(tempfile.mkdtemp(prefix="tpugen-lint-")) / "lint.log"
    command = [verilator.path, "--lint-only", "--top-module", design.top, *extra, design.waivers]
    run_process([*command, *design.sources], log=log, env=child_environment(verilator))
    shutil.rmtree(log.parent)


def compile_model(
    top: str,
    files: Mapping[str, bytes],
    flags: Sequence[str],
    *,
    what: str,
    optimise: str,
    warning: str = "",
) -> Entry:
    """Builds ``files`` (Verilog, C++ and control files, by name) into ``PRODUCT``, once.

    ``warning`` is shown first if the build has to be done.
    """
    verilator = require("verilator")
    flags = [*_FLAGS, "--top-module", top, *flags]
    key = digest(str(verilator.path), verilator.version, optimise, *flags, *files, *files.values())

    def build(folder: Path) -> None:
        env, make = child_environment(verilator), [f"OPT_FAST={optimise}", "OPT_GLOBAL=-O1"]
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
        run_process(
            [verilator.path, *flags, "-Mdir", "work", "-o", PRODUCT, *inputs], log=log, env=env
        )
        jobs = f"-j{os.cpu_count() or 1}"
        run_process(["make", "-C", "work", "-f", "Vtop.mk", jobs, *make], log=log, env=env)
        (work / PRODUCT).rename(folder / PRODUCT)
        shutil.rmtree(work)

    if warning and not is_cached("verilator", key):
        notice(warning)
    return cached("verilator", key, what, build)
