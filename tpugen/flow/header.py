"""The C header: a chip's figures, its register map and its custom instructions."""

from collections.abc import Iterator

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import SEMAPHORES, Queue
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.isa import FIELDS, INSTRUCTIONS, Instruction
from tpugen.arch.options import Option
from tpugen.arch.packed import PACKED_TYPES
from tpugen.arch.registers import COUNTER_CORE_STRIDE, COUNTERS, identity_of, registers_of
from tpugen.arch.widths import unpacks

_REGISTER_FIELDS = ("rd", "rs1", "imm")


def c_header(chip: Chip, prefix: str) -> str:
    """Every macro starts with ``prefix``, in capitals."""
    prefix = prefix.upper()
    lines = [f"#ifndef {prefix}_H", f"#define {prefix}_H"]
    for title, constants in _constants(chip):
        lines += ["", f"/* {title} */"]
        lines += [
            f"#define {prefix}_{name.upper()} {value:#x}" for name, value in constants.items()
        ]
    lines += ["", "#ifdef __riscv"]
    lines += ["/* The custom instructions. Every argument but `value` must be a constant. */"]
    for instruction in INSTRUCTIONS.values():
        if instruction.group in ("queue", "command"):
            lines += ["", f"/* {instruction.summary} */", _macro(prefix, instruction)]
    return "\n".join([*lines, "#endif", "", "#endif", ""])


def _constants(chip: Chip) -> Iterator[tuple[str, dict[str, int]]]:
    figures = ("size", "cores", "mxus", "sparsecores", "row_bytes", "bank_rows")
    widths = {"axi_addr_width": chip.axi.addr_width}
    yield "This chip", identity_of(chip) | {name: getattr(chip, name) for name in figures} | widths
    yield "The address map", {f"{space.name}_base": space.base for space in Space}
    yield "The memories' sizes", {f"{space.name}_bytes": chip.capacity(space) for space in Space}
    for register in registers_of(chip).values():
        constants = {f"reg_{register.name}": register.address}
        for name, (position, width) in register.fields.items():
            constants[f"{register.name}_{name}_shift"] = position
            constants[f"{register.name}_{name}_mask"] = (1 << width) - 1 << position
        yield register.summary, constants
    counters = {f"counter_{name}": counter.address for name, counter in COUNTERS.items()}
    if chip.counters:
        stride = {"counter_stride": COUNTER_CORE_STRIDE}
        yield "Core 0's counters, of two words each", counters | stride
    for codes in (Cause, Unit, Queue, Option):
        yield f"{codes.__name__}s", {f"{codes.__name__}_{code.name}": code for code in codes}
    for field, title in (("operand", "Operands"), ("extended", "Operands for SET_EXT")):
        yield title, {f"{field}_{name}": code for name, code in FIELDS[field].names.items()}
    yield "Semaphores", {f"semaphore_{name}": code for name, code in SEMAPHORES.items()}
    yield "Operand types", {f"dtype_{dtype.name}": dtype.code for dtype in chip.dtypes}
    if unpacks(chip):
        yield "Packed types", {f"packed_{x.name}": x.code for x in PACKED_TYPES.values()}


def _macro(prefix: str, instruction: Instruction) -> str:
    """Spells the word as an I-type ``.insn``, whose slots hold a register or part of a constant."""
    constants = [name for name in instruction.fields if name not in _REGISTER_FIELDS]
    shifted = (f"({name}) << {FIELDS[name].pieces[0][0]}" for name in constants)
    word = f"({' | '.join([f'{instruction.match:#x}', *shifted])})"
    has_rd, has_value = "rd" in instruction.fields, "rs1" in instruction.fields
    inputs = [f'[f] "i"({word} >> 12 & 7)', f'[imm] "i"({word} >> 20)']
    inputs += ['[rs] "r"((unsigned)(value))'] if has_value else []
    inputs += [] if has_rd else [f'[rd] "i"({word} >> 7 & 31)']
    slots = f"{'%[rd]' if has_rd else 'x%[rd]'}, {'%[rs]' if has_value else 'x0'}, %[imm]"
    output = '[rd] "=r"(result_)' if has_rd else ""
    statement = (
        f'__asm__ volatile(".insn i {instruction.match & 0x7F:#x}, %[f], {slots}" \\\n'
        f'    : {output} : {", ".join(inputs)} : "memory")'
    )
    name = f"{prefix}_{instruction.name.upper().replace('.', '_')}"
    arguments = ", ".join([*constants, *(["value"] if has_value else [])])
    body = f"({{ unsigned result_; {statement}; result_; }})" if has_rd else statement
    return f"#define {name}({arguments}) \\\n  {body}"
