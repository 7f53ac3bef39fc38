"""How blocks declare their ports, and what those are called in Verilog."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from amaranth import Value
from amaranth.lib import wiring

_Interface = TypeVar("_Interface", bound=wiring.PureInterface)


class Bus(wiring.Signature, Generic[_Interface]):
    """A signature whose ports are of the class ``interface``, which types and describes them."""

    def __init__(self, interface: type[_Interface], members: Mapping[str, wiring.Member]) -> None:
        self.interface = interface
        super().__init__(members)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bus) and self.members == other.members

    def create(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, *, path: tuple[str | int, ...] | None = None, src_loc_at: int = 0
    ) -> _Interface:
        return self.interface(self, path=path, src_loc_at=1 + src_loc_at)  # pyright: ignore[reportArgumentType]


def flat_ports(block: wiring.Component) -> dict[str, tuple[wiring.Flow, Value]]:
    """A block's ports under their Verilog names, such as ``s_axil_rdata``."""
    return {
        "_".join(map(str, path)): (member.flow, Value.cast(value))
        for path, member, value in block.signature.flatten(block)
    }


def port_names(name: str, count: int) -> list[str]:
    """Of ports that a wider chip has more of. The first keeps its name, as in ``write, write1``."""
    return [name, *(f"{name}{number}" for number in range(1, count))]


def several(name: str, member: wiring.Member, count: int) -> dict[str, wiring.Member]:
    return dict.fromkeys(port_names(name, count), member)


def ports_of(block: wiring.Component, name: str) -> list[wiring.PureInterface]:
    """Those that :func:`several` declared as ``name``."""
    members = block.signature.members
    return [getattr(block, x) for x in port_names(name, len(members)) if x in members]
