"""Reads users' text, whatever editor saved it."""

from pathlib import Path

from charset_normalizer import from_bytes

from tpugen.arch.errors import InputError

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# What word processors and web pages put in place of plain spaces and quotes.
_PLAIN = str.maketrans("\u00a0\u202f\u2018\u2019\u201c\u201d", "  ''\"\"", "\ufeff\u200b\x1a")


def decode_text(raw: bytes, path: Path, *, keep_tabs: bool = False) -> str:
    """Text with plain line ends, spaces and quotes."""
    found = from_bytes(
        raw, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False
    ).best()
    if found is None or "\0" in (text := str(found)):
        raise InputError(f"{path} is not a text file")
    text = "\n".join(text.translate(_PLAIN).splitlines())
    return text if keep_tabs else text.expandtabs(4)
