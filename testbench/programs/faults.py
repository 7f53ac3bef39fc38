"""Programs that must fault, with a known cause, unit and instruction."""

from typing import NamedTuple

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.isa import INSTRUCTIONS
from tpugen.kernels.formats.assembler import assemble
from tpugen.kernels.program import Program

# Every program's input: zeros, but for a word that is neither a valid id nor an offset.
INPUTS = {"x": np.where(np.arange(500) == 1, 99, 0).astype(np.int32)}

# Core 0 alone goes on. It starts a long store, and waits only for a load.
_BUSY = """
    .input x, int32, 500
    coreid t0
    bnez t0, end
    li s0, VMEM
    li s1, HBM
    li s2, VMEM + {vmem}
    li t0, HBM + 0x8000
    set dst, t0
    set length, 2000
    store.zero zero
    set src, s1
    set dst, 2000(s0)
    set length, 2000
    load t0
    sync load, t0
"""
_BLOCK = "set m, 2; set k, 1; set n, 1; set weights, s0; set src, s0; set dst, s0; "
_COPY = "set length, 4; set dst, s0; set src, s1; "
_SEND = "set length, 4; set dst, s0; set src, s0; "
_BAG = "set length, 4; set n, 1; set m, 1; set k, 1; set src, s1; set dst, 64(s1); "
_BAG += "set address0, s1; set address1, s1; "
_RANGE, _MISALIGNED = Cause.ADDRESS_OUT_OF_RANGE, Cause.MISALIGNED_ADDRESS


class Faulty(NamedTuple):
    """``source`` labels the instruction at fault ``bad``. Semicolons end its lines."""

    source: str
    cause: Cause
    unit: Unit

    def build(self, chip: Chip) -> tuple[Program, int]:
        """The program, and the address of that instruction."""
        body = self.source.replace(";", "\n")
        program = assemble(f"{_BUSY.format(vmem=chip.vmem)}{body}\nend: ecall\n.data\n.word bad")
        return program, int.from_bytes(program.data, "little")


def past_hbm(cause: Cause) -> list[Faulty]:
    """Accesses far past any HBM. If ``hbm_limit`` allows them, the bus answers with an error."""
    return [
        Faulty(_COPY + "set src_hi, 200; bad: load zero", cause, Unit.LOAD),
        Faulty("set length, 4; set dst_hi, 200; bad: store.zero zero", cause, Unit.STORE),
    ]


def faulty_programs(chip: Chip) -> list[Faulty]:
    matmul = "bad: matmul zero, {0}, {0}".format(chip.dtypes[0].name)
    cases = [
        ("bad: .word 0xffffffff", Cause.ILLEGAL_INSTRUCTION, Unit.SCALAR),
        ("bad: ebreak", Cause.BREAKPOINT, Unit.SCALAR),
        ("bad: j bad", Cause.WATCHDOG, Unit.CONTROL),
        ("bad: wait store, drain, 1", Cause.BAD_WAIT, Unit.SCALAR),
        ("bad: lw t0, 0(s0)", _RANGE, Unit.SCALAR),
        ("li t0, SMEM; bad: sh t0, 1(t0)", _MISALIGNED, Unit.SCALAR),
        (_COPY + "set count2, 0; bad: load zero", Cause.BAD_EXTENT, Unit.SCALAR),
        (_COPY + "bad: store zero", _RANGE, Unit.SCALAR),
        (_COPY + "set dst, -3(s2); bad: load zero", _RANGE, Unit.LOAD),
        *past_hbm(_RANGE),
        (_BLOCK + "bad: matmul zero, int8, bf16", Cause.ILLEGAL_INSTRUCTION, Unit.SCALAR),
        (_BLOCK + "set src, 1(s0); " + matmul, _MISALIGNED, Unit.SCALAR),
        (_BLOCK + "set weights, s2; " + matmul, _RANGE, Unit.WEIGHTS),
        (_BLOCK + "set src_stride0, -1024; " + matmul, _RANGE, Unit.MATMUL),
        (_BLOCK + "set dst, s2; bad: drain zero", _RANGE, Unit.DRAIN),
        (_BLOCK + "li t0, RMEM + 8; set routine, t0; bad: vector zero", _MISALIGNED, Unit.SCALAR),
        (_BLOCK + "bad: vector zero", _RANGE, Unit.VECTOR),
    ]
    if not chip.has_floats:
        cases += [(_BLOCK + "bad: matmul zero, bf16, bf16", Cause.ILLEGAL_INSTRUCTION, Unit.SCALAR)]
    if chip.mxu_ports > 1:
        pair = _BLOCK + "set.ext batch, 2; "
        cases += [
            (_BLOCK + "set.ext batch, 3; " + matmul, Cause.BAD_EXTENT, Unit.SCALAR),
            (pair + f"set n, {chip.columns // 2 + 1}; " + matmul, Cause.BAD_EXTENT, Unit.SCALAR),
            (pair + "set.ext weight_stride1, 1; " + matmul, _MISALIGNED, Unit.SCALAR),
            (pair + "set.ext weight_stride1, -1024; " + matmul, _RANGE, Unit.WEIGHTS),
            (pair + "set src_stride1, -1024; " + matmul, _RANGE, Unit.MATMUL),
            (pair + "set dst_stride1, -1024; bad: drain zero", _RANGE, Unit.DRAIN),
        ]
    else:  # as a word, so that the program does not list the option
        word = INSTRUCTIONS["set.ext"].match
        cases += [(f"bad: .word {word}", Cause.ILLEGAL_INSTRUCTION, Unit.SCALAR)]
    cases += [
        (_BAG + "set address0, 4(s1); bad: embed zero", Cause.BAD_ID, Unit.SPARSE),
        (_BAG + "set address1, 4(s1); bad: embed zero", Cause.BAD_OFFSET, Unit.SPARSE),
        (_BAG + "set scalar1, 3; bad: embed zero", Cause.ILLEGAL_INSTRUCTION, Unit.SPARSE),
        (_BAG + "set scalar1, 16; bad: embed zero", Cause.ILLEGAL_INSTRUCTION, Unit.SPARSE),
        (_BAG + "set scalar1, 32; bad: embed.update zero", Cause.ILLEGAL_INSTRUCTION, Unit.SPARSE),
        (_BAG + "set m, 0; bad: embed zero", Cause.BAD_EXTENT, Unit.SPARSE),
        (_BAG + "set src_stride0, 4; bad: embed zero", _MISALIGNED, Unit.SPARSE),
        (_BAG + "set src, s0; bad: embed zero", _RANGE, Unit.SPARSE),
        (_BAG + "set dst_hi, 200; bad: embed zero", _RANGE, Unit.SPARSE),
    ] * bool(chip.sparsecores)
    cases += [
        (_BAG + f"set scalar1, 16; {operands}; bad: embed.update zero", cause, Unit.SPARSE)
        for operands, cause in (
            ("set acc, 0", Cause.BAD_EXTENT),
            (f"li t0, {chip.sparse_partitions + 1}; set acc, t0", Cause.BAD_EXTENT),
            ("set acc, 1; set lanes, -1", Cause.BAD_EXTENT),
            ("set acc, 1; li t0, 0x7fffffff; set lanes, t0", _RANGE),
        )
    ] * bool(chip.sparsecores and chip.sparse_partitions)
    cases += [
        (_SEND + "set dst, -3(s2); bad: send zero", _RANGE, Unit.SEND),
        (_SEND + "lui t0, 0x90; set dst_hi, t0; bad: send zero", _RANGE, Unit.SCALAR),
    ] * bool(chip.links)
    return [Faulty(*case) for case in cases]
