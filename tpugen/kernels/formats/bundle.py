"""A bundle: a program and a test vector, in one file that a host can read with no parser.

All is little-endian, and an ``at`` counts bytes from the start of the file. ``tpugen_driver.c``
reads the same layout.
"""

import json
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpugen.arch.address_map import Space
from tpugen.arch.errors import InputError
from tpugen.arch.files import head, read_bytes
from tpugen.arch.isa import ISA_VERSION
from tpugen.arch.options import BASIC, from_bits, isa_version_with, to_bits
from tpugen.kernels.program import Buffer, Program, Role, labels_from

BUNDLE_FORMAT_VERSION = 1
BUNDLE_FILE = "bundle.bin"
MAX_BUNDLE_BYTES = 3 << 30
MAGIC = b"TPUB"

# The magic, the version, the file's bytes, and the CRC-32 of all that follows these four.
_SEAL = struct.Struct("<4s3I")
# The ISA's word, the chip's hash, the entry and the count of buffers. Then `at` and the bytes of
# the text, the data, and JSON with the buffers' types and shapes.
_HEADER = struct.Struct("<10I")
# The ISA's word has its version, and above that the options that the program needs. So a driver
# that knows of none takes a program that needs any for one of a version that no chip has.
# That would be wrong for the basic options, so the JSON starts with those: `{"basic": 16, ...`.
_VERSION_BITS = 8
# Its offset in HBM, its bytes, its role, and the `at` of its name, which ends in a zero. Then that
# of what it holds before a run, and after one: a constant or the test vector, and 0 for nothing.
_BUFFER = struct.Struct("<2Q4I")
_ROLES: tuple[Role, ...] = ("input", "output", "state", "internal", "raw")


@dataclass(frozen=True)
class Bundle:
    """``inputs`` give ``expected`` on the chip whose hash is ``config_hash``.

    A model's ``interface`` is JSON, which says how its inputs and outputs lie in the buffers.
    """

    program: Program
    config_hash: int
    inputs: Mapping[str, bytes]
    expected: Mapping[str, bytes]
    interface: Mapping[str, Any] | None = None

    def to_bytes(self) -> bytes:
        program, blobs = self.program, bytearray()
        start = _SEAL.size + _HEADER.size + len(program.buffers) * _BUFFER.size

        def add(blob: bytes | None) -> int:
            if blob is None:
                return 0
            blobs.extend(bytes(-(start + len(blobs)) % 8) + blob)
            if start + len(blobs) > MAX_BUNDLE_BYTES:
                raise InputError("a bundle and its test vector take at most 3 GiB")
            return start + len(blobs) - len(blob)

        types = [(buffer.dtype, buffer.shape) for buffer in program.buffers.values()]
        described: dict[str, object] = {
            "basic": to_bits(program.options & BASIC),
            "types": types,
            "target": dict(program.target),
            "labels": program.labels,
        }
        described |= {"interface": self.interface} if self.interface else {}
        # A test vector may replace a raw buffer's initial values, so those are kept apart.
        raw = (name for name in program.constants if program.buffers[name].role == "raw")
        described["initial"] = {name: add(program.constants[name]) for name in raw}
        notes = json.dumps(described).encode()
        spans = [n for blob in (program.text, program.data, notes) for n in (add(blob), len(blob))]
        isa = isa_version_with(program.options) | to_bits(program.options - BASIC) << _VERSION_BITS
        body = _HEADER.pack(isa, self.config_hash, program.entry, len(types), *spans)
        for name, buffer in program.buffers.items():
            if "\0" in name:
                raise InputError(f"a bundle cannot hold a buffer called {name!r}")
            before = self.inputs.get(name, program.constants.get(name))
            places = map(add, (name.encode() + b"\0", before, self.expected.get(name)))
            body += _BUFFER.pack(buffer.offset, buffer.nbytes, _ROLES.index(buffer.role), *places)
        body += blobs
        seal = _SEAL.pack(MAGIC, BUNDLE_FORMAT_VERSION, _SEAL.size + len(body), zlib.crc32(body))
        return seal + body


def is_bundle(path: Path) -> bool:
    """Whether ``path`` is a folder, which stands for the bundle in it, or is such a file itself."""
    return head(path).startswith(MAGIC) if path.is_file() else path.is_dir()


def load_bundle(path: Path) -> Bundle:
    path = path / BUNDLE_FILE if path.is_dir() else path
    raw = read_bytes(path, MAX_BUNDLE_BYTES)
    magic, version, length, crc = _SEAL.unpack_from(raw.ljust(_SEAL.size, b"\0"))
    if magic != MAGIC:
        raise InputError(f"{path} is not a bundle; make one with `tpugen compile`")
    if version > BUNDLE_FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tpugen; upgrade this one")
    try:
        if (length, crc) != (len(raw), zlib.crc32(memoryview(raw)[_SEAL.size :])):
            raise ValueError
        isa, bundle = _unpack(raw)
    except (ValueError, LookupError, TypeError, struct.error):
        raise InputError(f"{path} is a damaged or truncated bundle") from None
    options, isa_version = divmod(isa, 1 << _VERSION_BITS)
    if isa_version > ISA_VERSION or options != to_bits(bundle.program.options - BASIC):
        raise InputError(f"{path} was written by a newer tpugen; upgrade this one")
    return bundle


def _unpack(raw: bytes) -> tuple[int, Bundle]:
    isa, config_hash, entry, count, *spans = _HEADER.unpack_from(raw, _SEAL.size)
    text, data, notes = (raw[at : at + n] for at, n in zip(spans[::2], spans[1::2], strict=True))
    notes, buffers, constants, inputs, expected = json.loads(notes), {}, {}, {}, {}
    for index in range(count):
        record = _BUFFER.unpack_from(raw, _SEAL.size + _HEADER.size + index * _BUFFER.size)
        offset, size, role, name_at, before, after = record
        name, (dtype, shape) = raw[name_at : raw.index(0, name_at)].decode(), notes["types"][index]
        buffers[name] = Buffer(Space.HBM.base + offset, dtype, tuple(shape), _ROLES[role])
        given = constants if _ROLES[role] == "internal" else inputs
        for at, contents in ((before, given), (after, expected)):
            if at:
                contents[name] = raw[at : at + size]
    for name, at in notes.get("initial", {}).items():
        constants[name] = raw[at : at + buffers[name].nbytes]
    labels = labels_from(notes.get("labels", ()))
    options = from_bits(isa >> _VERSION_BITS | notes.get("basic", 0))
    program = Program(text, data, entry, buffers, notes["target"], constants, labels, options)
    return isa, Bundle(program, config_hash, inputs, expected, notes.get("interface"))
