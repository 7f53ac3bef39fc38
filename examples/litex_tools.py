"""Runs LiteX's build scripts, and a C compiler, with the tools that tpugen installs."""

import shlex
import shutil
from pathlib import Path

import litex

from tpugen.flow.process import run_process
from tpugen.flow.synthesis.nextpnr import PLACER, find_nextpnr, find_packer
from tpugen.flow.tools import child_environment, cxx, libraries, require

_FIRMWARE = Path(__file__).parent / "firmware"


def build_firmware(folder: Path) -> Path:
    """The ROM's image. ``folder`` has the ``generated`` headers, and the ``bundle``."""
    clang, soc = require("clang"), Path(litex.__path__[0], "soc")
    includes = [folder, _FIRMWARE, soc / "software/include", soc / "cores/cpu/vexriscv"]
    command = [clang.path, "--target=riscv32-unknown-elf", "-march=rv32im_zicsr", "-mabi=ilp32"]
    command += ["-std=gnu23", "-O2", "-ffreestanding", "-nostdlib", "-fuse-ld=lld"]
    command += [*(f"-I{path}" for path in includes), "--embed-dir=bundle", "-L.", "-T"]
    command += [_FIRMWARE / "link.ld", "-Wl,--oformat=binary", "-o", "firmware.bin"]
    command += [*_FIRMWARE.glob("*.c"), "generated/tpugen_driver.c"]
    run_process(command, log=folder / "firmware.log", env=child_environment(clang))
    return folder / "firmware.bin"


def build_simulator(folder: Path) -> dict[str, str]:
    """Gives the environment in which it runs."""
    (compiler, *_), environment = cxx()
    c_compiler = compiler.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc")
    prefix = libraries("libevent ==2.1.12", "json-c ==0.18", "zlib")
    environment |= dict.fromkeys(("LIBRARY_PATH", "LD_LIBRARY_PATH"), str(prefix / "lib"))
    # LiteX takes every warning in its own C for an error, and newer compilers have more.
    environment |= {"CPATH": str(prefix / "include"), "CC": f"{c_compiler} -std=gnu17 -w"}
    run_process(["bash", "build_sim.sh"], log=folder / "build.log", env=environment)
    return environment


def build_on_fpga(folder: Path) -> Path:
    """The bitstream. LiteX's script calls the tools by their native names, so it is given those."""
    tools = {"nextpnr-ecp5": [find_nextpnr()[0], "--placer", PLACER], "ecppack": [find_packer()]}
    (names := folder / "bin").mkdir(exist_ok=True)
    environment = child_environment(require("yosys"))
    for name, (program, *options) in tools.items():
        command = shlex.join([shutil.which(program, path=environment["PATH"]) or program, *options])
        (names / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (names / name).chmod(0o755)
    environment["PATH"] = f"{names}:{environment['PATH']}"
    run_process(["bash", "build_soc.sh"], log=folder / "build.log", env=environment)
    return folder / "soc.bit"
