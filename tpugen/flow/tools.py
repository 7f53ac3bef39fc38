"""Finds or installs the simulators, Yosys and clang.

Each tool gets its own prefix in the user's cache, with packages from conda-forge, so one that has
no package for a platform does not hold up the others. Failing that, a recent enough one on PATH
will do.
"""

import asyncio
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tpugen.arch.errors import ToolError
from tpugen.flow.cache import Kind, Store, cache_root, cached, digest


@dataclass(frozen=True)
class _Recipe:
    version: str
    oldest: tuple[int, ...]
    version_flag: str
    packages: tuple[str, ...]
    brew: str


RECIPES = {
    # cocotb 2 needs Verilator 5.036. Its FST writer needs the two compression libraries.
    "verilator": _Recipe(
        "5.052", (5, 36), "--version", ("verilator ==5.052", "zlib", "lz4-c"), "verilator"
    ),
    "iverilog": _Recipe("13.0", (12,), "-V", ("iverilog ==13_0",), "icarus-verilog"),
    "yosys": _Recipe("0.69", (0, 40), "-V", ("yosys ==0.69",), "yosys"),
    "ccache": _Recipe("4.14", (4,), "--version", ("ccache ==4.14",), "ccache"),
    "clang": _Recipe("23.1.3", (15,), "--version", ("clang ==23.1.3", "lld ==22.1.6"), "llvm lld"),
}
# Only kernels in C need it, and it is larger than all the others together.
ON_DEMAND = ("clang",)
PLATFORM = f"{platform.system()}-{platform.machine()}".lower()


@dataclass(frozen=True)
class Tool:
    """A program that is ready to run. ``prefix`` is set if tpugen installed it."""

    name: str
    version: str
    path: Path
    prefix: Path | None = None


def require(name: str) -> Tool:
    """The pinned tool, installed now if need be, or else the one on PATH.

    With ``TPUGEN_TOOLS=system`` nothing is installed, and only PATH is searched.
    """
    recipe = RECIPES[name]
    reason = "TPUGEN_TOOLS=system forbids installing it"
    if os.environ.get("TPUGEN_TOOLS") != "system":
        try:
            if not (prefix := _installed(name, cache_root())).exists():  # it was pruned since
                prefix = _installed.__wrapped__(name, cache_root())
            return Tool(name, recipe.version, prefix / "bin" / name, prefix)
        except ToolError as error:
            reason = str(error)
    return _on_path(name, recipe, reason)


def tool_key(name: str, version: str) -> str:
    """A tool's folder in the cache. Machines of different kinds may share a home folder."""
    return f"{name}-{version}-{PLATFORM}"


@cache
def _installed(name: str, root: Path) -> Path:
    """Remembered for each cache's ``root``, as checking a tool's files takes a while."""
    recipe = RECIPES[name]
    key, what = tool_key(name, recipe.version), f"installing {name} {recipe.version}"
    return cached(Kind.TOOLS, key, what, partial(_install, recipe.packages)).path


def libraries(*packages: str) -> Path:
    """A prefix with conda-forge's ``packages``, for another project's build to link with."""
    names = [package.split()[0] for package in packages]
    key, what = tool_key("libraries", digest(*packages)), f"installing {', '.join(names)}"
    return cached(Kind.TOOLS, key, what, partial(_install, packages)).path


def child_environment(*tools: Tool) -> dict[str, str]:
    """The environment in which ``tools`` find their helpers, with this Python still first."""
    folders = [Path(sys.executable).parent, *(tool.path.parent for tool in tools)]
    # A calling make's flags and variables must not reach the make that Verilator runs.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    return inherited | {"PATH": os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])}


def cxx() -> tuple[list[str], dict[str, str]]:
    """Verilator's C++ compiler, as the machine may have no other, and the environment for it."""
    verilator = require("verilator")
    environment = child_environment(verilator)
    asked = [verilator.path, "--getenv", "VERILATOR_ROOT"]
    root = subprocess.check_output(asked, env=environment, text=True).strip()
    settings = Path(root, "include/verilated.mk").read_text()
    command = re.findall(r"(?m)^CXX = (.*)", settings)[0].split()
    return command + ["-static-libstdc++"] * (sys.platform != "darwin"), environment


def _install(specs: Sequence[str], prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve  # slow to import, seldom needed

    async def fetch() -> None:
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=Store.REPODATA.path),
            virtual_packages=VirtualPackage.detect(),
        )
        # Installed files are hard links to the unpacked ones. If those were kept, installing
        # again would bring back whatever damaged the tool.
        Store.PACKAGES.path.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=Store.PACKAGES.path) as packages:
            await install(records, prefix, cache_dir=Path(packages), show_progress=False)

    try:
        _run_in_thread(fetch())
    except Exception as error:  # rattler's errors share no base class
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ToolError(f"installing it failed ({reason})") from None


def _run_in_thread(work: Coroutine[None, None, None]) -> None:
    """A notebook already has an event loop running in this thread. Ctrl-C cancels ``work``."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


def _on_path(name: str, recipe: _Recipe, reason: str) -> Tool:
    found = "it is not on PATH"
    if path := shutil.which(name):
        try:
            banner = subprocess.run([path, recipe.version_flag], capture_output=True, text=True)
            match = re.search(r"\d+\.\d+", banner.stdout)
        except OSError:
            match = None
        if match and tuple(map(int, match[0].split("."))) >= recipe.oldest:
            return Tool(name, match[0], Path(path))
        found = f"{path} is {'version ' + match[0] + ', too old' if match else 'not usable'}"
    command = f"brew install {recipe.brew}" if sys.platform == "darwin" else f"apt install {name}"
    raise ToolError(
        f"{name} is missing: {found}, and {reason}. "
        f"Install version {recipe.version} or one near it, for example with `{command}`"
    )
