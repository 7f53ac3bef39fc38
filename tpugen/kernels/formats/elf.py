"""Programs as 32-bit RISC-V ELF files, from tpugen or from a stock compiler."""

import io
import json
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from pydantic import TypeAdapter

from tpugen.arch.address_map import Space, locate
from tpugen.arch.errors import InputError
from tpugen.arch.files import read_bytes
from tpugen.arch.isa import ISA_VERSION
from tpugen.arch.options import from_bits, isa_version_with, to_bits
from tpugen.arch.text_file import decode_text
from tpugen.arch.units import format_bytes
from tpugen.kernels.formats.assembler import assemble
from tpugen.kernels.program import Buffer, Program, labels_from

PROGRAM_FORMAT_VERSION = 1
MAX_FILE_BYTES = 64 << 20

_MAGIC = b"\x7fELF"
_SECTION = ".tpugen"  # JSON: the versions, the buffers and the target
_RISCV, _COMPRESSED_OR_FLOAT_ABI = 243, 0b111
_HEADER, _SEGMENT, _SECTION_HEADER = (struct.Struct(f) for f in ("<16s2H5I6H", "<8I", "<10I"))
_MAX_IMAGE_BYTES = 1 << 24
_DATA_SECTION = re.compile(r"\.s?(rodata|data|bss)\b")


def load_program(path: str | Path) -> Program:
    """Reads an ELF file, or assembles a text file."""
    path = Path(path)
    raw = read_bytes(path, MAX_FILE_BYTES)
    if not raw.startswith(_MAGIC):
        return assemble(decode_text(raw, path), name=str(path))
    return from_elf(io.BytesIO(raw), path)


def from_elf(file: BinaryIO, path: Path) -> Program:
    """``path`` is the name that errors give it."""
    try:
        return _from_elf(ELFFile(file))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception:  # damage shows up as almost any error, from three libraries
        raise InputError(f"{path} is a damaged or truncated ELF file") from None


def to_elf(program: Program) -> bytes:
    """The file that :func:`load_program` reads back as ``program``."""
    description = {
        "version": PROGRAM_FORMAT_VERSION,
        "isa_version": isa_version_with(program.options),
        "options": to_bits(program.options),
        "buffers": {name: asdict(buffer) for name, buffer in program.buffers.items()},
        "target": dict(program.target),
        "constants": {name: data.hex() for name, data in program.constants.items()},
        "labels": program.labels,
    }
    names = b"\0.text\0.data\0.tpugen\0.shstrtab\0"
    # Name, contents, section type, section flags, address and, if it is loaded, segment flags.
    parts = [
        (b".text", program.text, 1, 0b110, Space.IMEM.base, 0b101),
        (b".data", program.data, 1, 0b011, Space.SMEM.base, 0b110),
        (_SECTION.encode(), json.dumps(description).encode(), 1, 0, 0, 0),
        (b".shstrtab", names, 3, 0, 0, 0),
    ]
    start = _HEADER.size + 2 * _SEGMENT.size
    body, segments, sections = b"", b"", bytes(_SECTION_HEADER.size)
    for name, contents, kind, flags, address, loaded in parts:
        at, size = start + len(body), len(contents)
        sections += _SECTION_HEADER.pack(
            names.index(name), kind, flags, address, at, size, 0, 0, 4, 0
        )
        if loaded:
            segments += _SEGMENT.pack(1, at, address, address, size, size, loaded, 4)
        body += contents + bytes(-size % 4)
    identity = _MAGIC + bytes([1, 1, 1])  # 32 bits, little-endian, version 1
    header = _HEADER.pack(
        *(identity, 2, _RISCV, 1, program.entry, _HEADER.size, start + len(body), 0),
        *(_HEADER.size, _SEGMENT.size, 2, _SECTION_HEADER.size, len(parts) + 1, len(parts)),
    )
    return header + segments + body + sections


def _from_elf(elf: Any) -> Program:
    if elf.elfclass != 32 or elf["e_machine"] != "EM_RISCV" or elf["e_type"] != "ET_EXEC":
        raise InputError("not a linked 32-bit RISC-V program")
    if elf["e_flags"] & _COMPRESSED_OR_FLOAT_ABI:
        raise InputError("needs more than RV32IM; build it with -march=rv32im -mabi=ilp32")
    _check_data_placement(elf)
    text, data, in_hbm = _images(elf)
    if section := elf.get_section_by_name(_SECTION):
        if any(map(_nonzero, in_hbm.values())):  # tpugen keeps its constants in the description
            raise _misplaced(min(in_hbm))
        description = json.loads(section.data())
        if (
            description["version"] > PROGRAM_FORMAT_VERSION
            or description["isa_version"] > ISA_VERSION
            or to_bits(options := from_bits(bits := description.get("options", 0))) != bits
        ):
            raise InputError("it was written by a newer tpugen; upgrade this one")
        buffers = TypeAdapter(dict[str, Buffer]).validate_python(description["buffers"])
        constants = {n: bytes.fromhex(held) for n, held in description["constants"].items()}
        if any(len(held) != buffers[name].nbytes for name, held in constants.items()):
            raise EOFError
        target, labels = dict(description["target"]), labels_from(description.get("labels", ()))
        return Program(text, data, elf["e_entry"], buffers, target, constants, labels, options)
    buffers = _hbm_symbols(elf)
    return Program(text, data, elf["e_entry"], buffers, constants=_initial_values(buffers, in_hbm))


def _check_data_placement(elf: Any) -> None:
    """By default a linker puts constants beside the code, where no load reaches them."""
    for section in elf.iter_sections():
        in_imem = locate(section["sh_addr"])[0] is Space.IMEM
        if _DATA_SECTION.match(section.name) and section["sh_size"] and in_imem:
            raise InputError(
                f"its {section.name} is at {section['sh_addr']:#x}, which loads cannot reach; link "
                f"code at {Space.IMEM.base:#x}, and data and constants at {Space.SMEM.base:#x}"
            )


def _spans(elf: Any) -> Iterator[tuple[int, bytes, int]]:
    """What to load: each address, the bytes to put there, and the size with the zeros after."""
    for segment in elf.iter_segments("PT_LOAD"):
        address, contents, size = segment["p_paddr"], segment.data(), segment["p_memsz"]
        if len(contents) != segment["p_filesz"] or len(contents) > size:
            raise EOFError
        if locate(address)[0] is not locate(address + max(size - 1, 0))[0]:
            # A linker may run the zeros of .bss on into those of .hbm. Sections say where each is.
            for section in filter(segment.section_in_segment, elf.iter_sections("SHT_NOBITS")):
                yield section["sh_addr"], b"", section["sh_size"]
            size = len(contents)
        yield address, contents, size


def _images(elf: Any) -> tuple[bytes, bytes, dict[int, bytes]]:
    """IMEM, SMEM, and by address whatever starts in HBM."""
    images, in_hbm = {Space.IMEM: bytearray(), Space.SMEM: bytearray()}, {}
    for address, contents, size in _spans(elf):
        space, offset = locate(address)
        if space in images and offset + size <= _MAX_IMAGE_BYTES:
            image = images[space]
            image += bytes(max(offset + size - len(image), 0))
            image[offset : offset + len(contents)] = contents
        elif space in images:
            raise InputError(
                f"it needs {format_bytes(offset + size)} of {space.name}, more than any chip has"
            )
        elif space is Space.HBM:
            in_hbm[address] = contents
        elif _nonzero(contents):
            raise _misplaced(address)
    return bytes(images[Space.IMEM]), bytes(images[Space.SMEM]), in_hbm


def _misplaced(address: int) -> InputError:
    return InputError(
        f"it has contents at {address:#x}; link code at {Space.IMEM.base:#x}, data at "
        f"{Space.SMEM.base:#x} and buffers at {Space.HBM.base:#x}"
    )


def _nonzero(contents: bytes) -> int:
    return len(contents) - contents.count(0)


def _initial_values(buffers: Mapping[str, Buffer], in_hbm: Mapping[int, bytes]) -> dict[str, bytes]:
    values = {}
    for start, contents in in_hbm.items():
        own = {
            name: contents[x.address - start : x.address - start + x.nbytes].ljust(x.nbytes, b"\0")
            for name, x in buffers.items()
            if 0 <= x.address - start < len(contents)
        }
        if sum(map(_nonzero, own.values())) < _nonzero(contents):
            raise InputError(
                f"it has values in HBM, after {start:#x}, with no name; do not strip it"
            )
        values |= {name: held for name, held in own.items() if _nonzero(held)}
    return values


def _hbm_symbols(elf: Any) -> dict[str, Buffer]:
    """A compiler's arrays that were linked into HBM."""
    return {
        symbol.name: Buffer(symbol["st_value"], "uint8", (symbol["st_size"],), "raw")
        for section in elf.iter_sections()
        if isinstance(section, SymbolTableSection)
        for symbol in section.iter_symbols()
        if symbol["st_info"]["type"] == "STT_OBJECT" and symbol["st_value"] >= Space.HBM.base
    }
