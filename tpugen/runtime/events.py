"""Reads what the RTL's event ports said, cycle by cycle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from amaranth import Shape
from amaranth.lib import data

from tpugen.arch.chip import Chip
from tpugen.arch.units import ceil_div
from tpugen.rtl.core import core_events
from tpugen.rtl.ici.layouts import LINK_EVENTS
from tpugen.rtl.sparsecore.layouts import events_layout


def event_ports(chip: Chip) -> dict[str, data.Layout]:
    """The controller's inputs that carry events. Each has an element for a core or a link."""
    events = core_events(chip.hbm_channels)
    ports: dict[str, data.Layout] = {"events": data.ArrayLayout(events, chip.cores)}
    if chip.sparsecores:
        ports["sparse_events"] = data.ArrayLayout(events_layout(chip.sparse), chip.sparsecores)
    if chip.links:
        ports["ici_events"] = data.ArrayLayout(LINK_EVENTS, chip.links)
    return ports


def port_bytes(layout: data.Layout) -> int:
    return ceil_div(layout.size, 8)


class Events:
    """A stretch of cycles. In ``raw``, each has the bytes of all the ``ports``, in order."""

    def __init__(self, ports: Mapping[str, data.Layout], raw: bytes) -> None:
        self._ports = ports
        starts = np.cumsum([0, *map(port_bytes, ports.values())]).tolist()
        self._starts = dict(zip(ports, starts, strict=False))
        self._bytes = np.frombuffer(raw, np.uint8).reshape(-1, starts[-1])

    def __len__(self) -> int:
        return len(self._bytes)

    def field(self, port: str, *path: str | int) -> np.ndarray:
        """One field in each cycle, such as ``field("events", core, "work", "macs")``."""
        shape: Any = self._ports[port]
        bit = 8 * self._starts[port]
        for key in path:
            member = data.Layout.cast(shape)[key]
            shape, bit = member.shape, bit + member.offset
        width = Shape.cast(shape).width
        places = enumerate(range(bit // 8, ceil_div(bit + width, 8)))
        whole = sum(self._bytes[:, byte].astype(np.int64) << 8 * n for n, byte in places)
        return np.asarray(whole) >> bit % 8 & (1 << width) - 1
