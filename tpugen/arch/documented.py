"""An integer enumeration whose members carry their line of the manual."""

from enum import IntEnum
from typing import Self


class Documented(IntEnum):
    """Members are declared as ``NAME = code, "meaning"``. Codes are part of the binary format."""

    meaning: str

    def __new__(cls, code: int, meaning: str = "") -> Self:
        member = int.__new__(cls, code)
        member._value_ = code
        member.meaning = meaning
        return member
