"""A chip's interconnect: where a send goes. It has no packets, no buffers and no errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tpugen.arch.address_map import ADDRESS_BITS
from tpugen.arch.errors import HazardError
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.ici import NEIGHBOUR, REMOTE_FIELDS
from tpugen.models.trap import Trap


class Peer(NamedTuple):
    core: int
    inbox: int
    chip: int


@dataclass(eq=False)
class Node:
    """A chip as the network sees it. ``cables`` has the node beyond each link that works.

    ``cores`` is empty while no program runs. ``stop`` raises a fault there, in a core's name.
    """

    registers: Mapping[str, int]
    stop: Callable[[Trap, int], None] = lambda trap, core: None
    cables: dict[int, "Node"] = field(default_factory=dict[int, "Node"])
    routes: dict[int, int] = field(default_factory=dict[int, int])
    cores: list[Any] = field(default_factory=list[Any])

    @property
    def number(self) -> int | None:
        """As messages give it. A lone chip has none."""
        return self.registers["chip_id"] if self.registers.get("pod_chips", 1) > 1 else None

    def peer(self, high: int, *, cores: int, links: int) -> tuple[Peer, int]:
        """Whom a send's ``dst_hi`` names, and the part of it that is an address."""
        fields = {}
        for name, (at, width) in REMOTE_FIELDS.items():
            fields[name] = (high >> at) % (1 << width)
            high -= fields[name] << at
        peer = Peer(**fields)
        link = peer.chip - NEIGHBOUR
        present = peer.chip < self.registers["pod_chips"] if link < 0 else self._plugged(link)
        if high >> ADDRESS_BITS - 32 or peer.core >= cores or link >= links or not present:
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE)
        return peer, high

    def find(self, chip: int) -> "Node | None":
        """Follows the routing tables, link by link. A link that is down stops its chip."""
        if chip >= NEIGHBOUR:
            return self._beyond(chip - NEIGHBOUR)
        node, seen = self, set[Node]()
        while node and node.registers["chip_id"] != chip:
            if node in seen or chip not in node.routes:
                raise HazardError(f"sends to chip {chip}, and the routing tables do not lead there")
            seen.add(node)
            node = node._beyond(node.routes[chip])
        return node

    def _plugged(self, link: int) -> bool:
        return bool(self.registers["links_plugged"] >> link & 1)

    def _beyond(self, link: int) -> "Node | None":
        far = self.cables.get(link)
        if not (far and self._plugged(link) and far._plugged(link ^ 1)):
            self.stop(Trap(Cause.LINK_DOWN, Unit.ICI, link), 0)
            return None
        return far
