import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpugen import InputError, assemble, disassemble, load_chip
from tpugen.testbench.programs.generator import random_program


@pytest.mark.parametrize(
    ("source", "word"),
    [
        ("addi a0, sp, -1", 0xFFF10513),
        ("lui x5, 0x80000", 0x800002B7),
        ("sw ra, 12(sp)", 0x00112623),
        ("srai t0, t1, 3", 0x40335293),
        ("mulhsu a0, a1, a2", 0x02C5A533),
        ("beq a0, a1, . - 4", 0xFEB50EE3),
        ("jal ra, . + 2048", 0x001000EF),
        ("RET", 0x00008067),
        # Stored programs depend on these.
        ("set k, 5(t0)", 0x0052888B),
        ("wait drain, store, a0", 0x000540AB),
        ("matmul.t a0, uint8, bf16", 0x1510055B),
    ],
)
def test_encodings(source, word):
    assert int.from_bytes(assemble(source).text, "little") == word


def test_labels_data_and_buffers():
    program = assemble("""
        .input x, bf16, 3, 5
        .output y, int32, 2
        .data
        .byte 1
        .align 2
        table: .word end, y, -2*3 + 1
        .text
        nop
        _start: la t0, table  # comments are ignored
        li t1, later
        end: ecall
        .equ later, 7
    """)
    assert program.entry == 4
    assert program.data.hex(" ", 4) == "01000000 14000000 00100080 fbffffff"
    assert (program.buffers["x"].nbytes, program.buffers["y"].role) == (30, "output")


def test_a_branch_that_does_not_reach_becomes_a_jump():
    lines = disassemble(assemble("bltu t0, t1, end\n.space 8000\nend: ecall").text).splitlines()
    assert [line.split("#")[0].strip() for line in lines[:2]] == [
        "bgeu t0, t1, 0x8",
        "jal zero, 0x1f48",
    ]


@given(st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=20))
def test_any_words_survive_disassembly(words):
    text = b"".join(word.to_bytes(4, "little") for word in words)
    assert assemble(disassemble(text)).text == text


def test_a_real_program_survives_disassembly(seed):
    text = random_program(load_chip("v5e", 4), seed).program.text
    assert ".word" not in disassemble(text)
    assert assemble(disassemble(text)).text == text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nop\nadddi t0, t0, 1", "line 2: unknown instruction 'adddi'; did you mean 'addi'"),
        ("addi t0, t0", "takes 3 operands"),
        ("addi t0, t9, 1", "unknown register 't9'"),
        ("addi t0, t0, 2048", "-2048 to 2047"),
        ("nop\nj nowhere\nnop", "line 2: 'nowhere' is neither"),
        ("a: nop\na: nop", "defined twice"),
        ("li t0, 0x100000000", "does not fit 32 bits"),
        ("li t0, __import__('os')", "not a number"),
        ("set speed, 1", "unknown operand"),
        (".byte 1\nnop", "multiple of 4"),
        (".space 99999999999", "at most 16 MiB"),
        (".input x, int4, 1", "unknown buffer type"),
        ("# nothing", "no instructions"),
    ],
)
def test_errors_name_the_line_and_the_cause(source, message):
    with pytest.raises(InputError, match=message):
        assemble(source)


def test_a_value_cannot_grow_for_ever():
    lines = [".equ k0, 3", *(f".equ k{n + 1}, k{n}*k{n}" for n in range(60)), "ecall"]
    with pytest.raises(InputError, match=r"line 8: k6\*k6 has more than 128 bits"):
        assemble("\n".join(lines))
