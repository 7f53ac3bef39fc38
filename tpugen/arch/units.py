"""Numbers and byte sizes as people type and read them."""

import contextlib
import re
from fractions import Fraction

_UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}
_NUMBER = r"[+-]?\d{1,20}(?:\.\d{1,20})?"


def parse_integer(value: object) -> int:
    """A whole number from ``16``, ``"16"``, ``"16.0"`` or ``"0x10"``."""
    text = str(value).strip().lower().replace("_", "")
    if re.fullmatch(r"0x[0-9a-f]{1,16}", text):
        return int(text, 16)
    if re.fullmatch(_NUMBER, text) and Fraction(text).denominator == 1:
        return int(Fraction(text))
    raise ValueError("must be a whole number")


def parse_bytes(value: object) -> int:
    """A byte count from a number, or from text such as ``"16 MiB"`` or ``"1.5mib"``."""
    with contextlib.suppress(ValueError):
        return parse_integer(value)
    match = re.fullmatch(rf"({_NUMBER})\s*([kmgt]?)(i?)b?", str(value).strip().lower())
    if not match:
        raise ValueError("must be a size such as '16 MiB'")
    number, prefix, binary = match.groups()
    unit = f"{prefix.upper()}iB" if prefix else "B"
    if prefix and not binary:
        raise ValueError(f"must use binary units, as in '{number} {unit}'")
    count = Fraction(number) * _UNITS[unit]
    if count.denominator != 1:
        raise ValueError("must be a whole number of bytes")
    return int(count)


def format_bytes(count: int) -> str:
    """``count`` in the largest unit that keeps it exact."""
    unit = next(u for u in reversed(_UNITS) if count % _UNITS[u] == 0) if count else "B"
    return f"{count // _UNITS[unit]} {unit}"


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def to_signed(value: int, bits: int = 32) -> int:
    """The low ``bits`` of ``value``, read as two's complement."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half
