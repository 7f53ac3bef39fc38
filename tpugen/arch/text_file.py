"""Reads users' files, whatever editor saved them."""

import codecs
from pathlib import Path

from tpugen.arch.errors import InputError
from tpugen.arch.units import format_bytes

# What word processors and web pages put in place of plain spaces and quotes.
_PLAIN = str.maketrans("\u00a0\u202f\u2018\u2019\u201c\u201d", "  ''\"\"", "\ufeff\u200b\x1a")


def read_bytes(path: Path, limit: int) -> bytes:
    """The contents of ``path``, which may hold at most ``limit`` bytes."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > limit:
        raise InputError(f"{path} is larger than the limit of {format_bytes(limit)}")
    return raw


def decode_text(raw: bytes, path: Path, *, keep_tabs: bool = False) -> str:
    """Text with plain line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in raw[:2]:
        encodings = ["utf-16-be" if raw[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8", "cp1252"]
    for encoding in encodings:
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            text = "\n".join(text.translate(_PLAIN).splitlines())
            return text if keep_tabs else text.expandtabs(4)
    raise InputError(f"{path} is not a text file")
