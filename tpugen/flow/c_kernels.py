"""Builds a kernel that is written in C, with a stock clang."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError, ToolError
from tpugen.arch.files import read_bytes
from tpugen.arch.text_file import decode_text
from tpugen.flow.header import c_header
from tpugen.flow.process import run_process
from tpugen.flow.tools import child_environment, require
from tpugen.kernels.formats.elf import MAX_FILE_BYTES, from_elf, load_program
from tpugen.kernels.program import Program

_FLAGS = ("--target=riscv32-unknown-elf", "-march=rv32im", "-mabi=ilp32", "-O2", "-Wall")
_FLAGS += ("-ffreestanding", "-nostdlib", "-fuse-ld=lld", "-fno-color-diagnostics")

# Each memory is a segment. Left to itself, the linker fills the gap from SMEM to HBM with zeros.
_SCRIPT = f"""
ENTRY(_start)
PHDRS {{ imem PT_LOAD; smem PT_LOAD; hbm PT_LOAD; }}
SECTIONS {{
  . = {Space.IMEM.base:#x}; .text : {{ *(.text*) }} :imem
  . = {Space.SMEM.base:#x}; .data : {{ *(.rodata* .srodata* .data* .sdata*) }} :smem
  .bss : {{ *(.sbss* .bss* COMMON) }} :smem
  . = {Space.HBM.base:#x}; .hbm : {{ *(.hbm .hbm.*) }} :hbm
}}
"""
# Compilers call these two even in freestanding code.
_RUNTIME = """
#include "tpu.h"
int main(void);
__attribute__((naked)) void _start(void) {
  __asm__("li sp, %0; call main; ecall" : : "i"(TPU_SMEM_BASE + TPU_SMEM_BYTES));
}
__attribute__((weak)) void *memset(void *to, int byte, __SIZE_TYPE__ count) {
  while (count--) ((volatile char *)to)[count] = byte;
  return to;
}
__attribute__((weak)) void *memcpy(void *to, const void *from, __SIZE_TYPE__ count) {
  while (count--) ((volatile char *)to)[count] = ((const char *)from)[count];
  return to;
}
"""


def open_program(chip: Chip, program: Program | str | os.PathLike[str]) -> Program:
    """Compiles a ``.c`` file for ``chip``. Reads any other as :func:`load_program` does."""
    if isinstance(program, Program):
        return program
    path = Path(program)
    return _compile(chip, path) if path.suffix.lower() == ".c" else load_program(path)


def _compile(chip: Chip, path: Path) -> Program:
    source, clang = decode_text(read_bytes(path, MAX_FILE_BYTES), path), require("clang")
    files = {"kernel.c": source, "runtime.c": _RUNTIME, "link.ld": _SCRIPT}
    command = [clang.path, *_FLAGS, "-iquote", path.absolute().parent, "-T", "link.ld"]
    command += ["kernel.c", "runtime.c", "-o", "kernel.elf"]
    with TemporaryDirectory(prefix="tpugen-c-") as folder:
        for name, text in (files | {"tpu.h": c_header(chip, "tpu")}).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        try:
            run_process(command, log=Path(folder, "clang.log"), env=child_environment(clang))
        except ToolError as error:
            complaint = str(error).partition("failed: ")[2].rpartition(" (see ")[0]
            if not complaint:
                raise
            complaint = complaint.replace("kernel.c:", f"{path}:", 1)
            raise InputError(f"cannot compile {path}: {complaint}") from None
        with Path(folder, "kernel.elf").open("rb") as file:
            return replace(from_elf(file, path), target=chip.kernel_target)
