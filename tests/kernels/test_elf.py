import struct

import pytest

from tpugen import InputError, Program, assemble, load_chip, load_program, to_elf
from tpugen.kernels.ops.products import matmul_program

SOURCE = ".output y, int32, 2\n.data\n.byte 1, 2, 3\n.text\nnop\n_start: ecall\n"


@pytest.fixture
def load(tmp_path):
    def load(contents):
        (tmp_path / "program").write_bytes(contents)
        return load_program(tmp_path / "program")

    return load


def test_a_program_survives_its_file(load):
    chip = load_chip("v5e", 4)
    for program in (assemble(SOURCE), matmul_program(chip, 9, 9, 9, *chip.dtypes[:2])):
        assert load(to_elf(program)) == program


def test_assembly_saved_by_windows(load):
    assert load(SOURCE.replace("\n", "\r\n").encode("utf-16")) == assemble(SOURCE)


def test_a_stock_compilers_arrays_in_hbm_become_buffers(load):
    """Turns our own section into a symbol table with one object, named by the section names."""
    elf = bytearray(to_elf(Program(bytes(4))).replace(b".tpugen", b".symtab"))
    header = struct.unpack_from("<I", elf, 32)[0] + 3 * 40
    symbols = bytes(16) + struct.pack("<IIIBBH", 8, 0x8000_0040, 24, 0x11, 0, 1)
    struct.pack_into("<IIIIIIIII", elf, header + 4, 2, 0, 0, len(elf), 32, 4, 1, 4, 16)
    buffer = load(bytes(elf) + symbols).buffers["data"]
    assert (buffer.offset, buffer.nbytes, buffer.role) == (0x40, 24, "raw")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda elf: elf[:100], "damaged or truncated"),
        (lambda elf: elf[:18] + b"\x3e\0" + elf[20:], "not a linked 32-bit RISC-V"),
        (lambda elf: elf[:36] + b"\x01" + elf[37:], "-march=rv32im"),
        (lambda elf: elf.replace(b'{"version": 1', b'{"version": 9'), "newer tpugen"),
        (lambda elf: elf.replace(b".text", b".data"), ".data is at 0x0, which loads cannot reach"),
        (lambda elf: elf[:64] + struct.pack("<I", 0x8000_0000) + elf[68:], "link code at 0x0"),
    ],
)
def test_a_bad_file_is_refused(load, damage, message):
    with pytest.raises(InputError, match=message):
        load(damage(to_elf(assemble(SOURCE))))
