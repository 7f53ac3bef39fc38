"""Random RV32IM code, drawn from the instruction set's declaration."""

import random
from itertools import count

from tpugen.arch.address_map import Space
from tpugen.arch.isa import FIELDS, INSTRUCTIONS, Instruction

# x1 to x25 take random values. Results and branches are folded into the checksum, and never lost.
FREE_REGISTERS, _SAVED_REGISTERS = range(26), range(28)
TEMPORARY, CHECKSUM = "x26", "x27"
HBM_POINTER, SMEM_POINTER, LOOP_COUNTER, SCRATCH = "x28", "x29", "x30", "x31"

# Loads and stores stay within the first bytes of SMEM, and the registers are saved after them.
SMEM_WINDOW = 256
SMEM_USED = SMEM_WINDOW + 4 * len(_SAVED_REGISTERS)

_CORNERS = (0, 1, -1, 2, 31, 32, 0x7FFF_FFFF, -0x8000_0000, 0xFFFF, -0x8000)
_GROUPS = ("alu", "muldiv", "branch", "jump", "read", "write")
_SCALAR = [i for i in INSTRUCTIONS.values() if i.group in _GROUPS or i.name == "fence"]


def fold(register: str) -> str:
    return f"add {CHECKSUM}, {CHECKSUM}, {register}"


class ScalarCode:
    """Writes assembly that always ends and never faults, if SMEM's window has been written."""

    def __init__(self, source: random.Random) -> None:
        self._random = source
        self._labels = (f"skip{number}" for number in count())
        self._recent = [1, 2]

    def prologue(self) -> list[str]:
        values = [f"li x{n}, {self._value()}" for n in _SAVED_REGISTERS[1:]]
        return [f"li {SMEM_POINTER}, {Space.SMEM.base}", *values]

    def epilogue(self) -> list[str]:
        return [f"sw x{n}, {SMEM_WINDOW + 4 * n}({SMEM_POINTER})" for n in _SAVED_REGISTERS]

    def block(self, length: int, *, memory: bool = True) -> list[str]:
        """About ``length`` instructions, sometimes in a short loop."""
        choices = [i for i in _SCALAR if memory or i.group not in ("read", "write")]
        lines = [line for _ in range(length) for line in self._one(self._random.choice(choices))]
        if self._random.random() < 0.3:
            top, passes = next(self._labels), self._random.randint(1, 3)
            again = [f"addi {LOOP_COUNTER}, {LOOP_COUNTER}, -1", f"bnez {LOOP_COUNTER}, {top}"]
            lines = [f"li {LOOP_COUNTER}, {passes}", f"{top}:", *lines, *again]
        # Results pile up at 0 and 1, and would soon hide mistakes; fold one in and refresh it.
        register = self._random.choice(FREE_REGISTERS[1:])
        return [*lines, fold(f"x{self._recent[-1]}"), f"li x{register}, {self._value()}"]

    def _value(self) -> int:
        corner = self._random.random() < 0.4
        return self._random.choice(_CORNERS) if corner else self._random.getrandbits(32)

    def _one(self, instruction: Instruction) -> list[str]:
        choose, label = self._random.choice, next(self._labels)
        fields: dict[str, object] = {}
        for name in reversed(instruction.fields):
            if FIELDS[name].names:  # favour what was just written, to exercise the bypasses
                number = choose(self._recent if self._random.random() < 0.4 else FREE_REGISTERS)
                fields[name] = f"x{number}"
                self._recent = [self._recent[-1], number] if name == "rd" else self._recent
            else:
                values = FIELDS[name].values
                drawn = choose([values[0], values[-1], 0, *(choose(values) for _ in range(5))])
                fields[name] = label if FIELDS[name].pc_relative else drawn

        before, after = [], []
        if instruction.group in ("read", "write"):
            size = {"b": 1, "h": 2, "w": 4}[instruction.name[1]]
            offset = self._random.randrange(0, SMEM_WINDOW, size)
            fields |= {"rs1": SMEM_POINTER, "imm": offset, "offset": offset}
        elif instruction.group in ("branch", "jump"):
            after = [f"xori {CHECKSUM}, {CHECKSUM}, {choose(FIELDS['imm'].values)}", f"{label}:"]
            if instruction.name == "jalr":  # the target's lowest bit is ignored
                before = [f"la {SCRATCH}, {label} + {choose((0, 1))} + 8"]
                fields |= {"rs1": SCRATCH, "imm": -8}
        if "rd" in fields and self._random.random() < 0.5:  # the others meet their users at once
            after.append(fold(str(fields["rd"])))
        return [*before, f"{instruction.name} {instruction.syntax.format(**fields)}", *after]
