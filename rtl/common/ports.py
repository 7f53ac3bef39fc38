"""Ports of which a wider chip has more. The first keeps its plain name, as in ``write, write1``."""

from typing import Any

from amaranth.lib import wiring


def port_names(name: str, count: int) -> list[str]:
    return [name, *(f"{name}{number}" for number in range(1, count))]


def several(name: str, member: wiring.Member, count: int) -> dict[str, wiring.Member]:
    return dict.fromkeys(port_names(name, count), member)


def ports_of(block: Any, name: str) -> list[Any]:
    members = block.signature.members
    return [getattr(block, x) for x in port_names(name, len(members)) if x in members]
