"""Reads what a block's docstring says of it and its ports, for the Verilog and the manual.

A docstring ends in a ``Ports:`` section, with an entry for each. A name may be a pattern, such as
``write*``, and several names may share an entry.
"""

import inspect
import re
from fnmatch import fnmatchcase

from amaranth.lib import wiring

from tpugen.rtl.common.ports import Bus


def description(kind: type) -> str:
    return _sections(kind)[0]


def meaning(kind: type, port: str) -> str:
    """Empty if the docstring does not name ``port``."""
    entries = re.findall(r"(?m)^    (\S[^:]*): (.*(?:\n {8}.*)*)", _sections(kind)[1])
    fitting = (
        text for names, text in entries if any(fnmatchcase(port, x) for x in names.split(", "))
    )
    return " ".join(next(fitting, "").split())


def interface_of(member: wiring.Member) -> type | None:
    """The class that describes the signals of a port that is a bus."""
    signature = member.signature if member.is_signature else None
    return signature.interface if isinstance(signature, Bus) else None


def _sections(kind: type) -> tuple[str, str]:
    text = re.sub(r"(?::\w+:)?`+([^`]*)`+", r"`\1`", inspect.cleandoc(kind.__doc__ or ""))
    prose, _, ports = text.partition("\n\nPorts:\n")
    return prose, ports
