"""The signals of AXI4 and AXI4-Lite."""

from typing import TYPE_CHECKING

from amaranth import Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common import parameters
from tpugen.rtl.common.ports import Bus

INCREMENTING_BURST = 0b01
NORMAL_MEMORY = 0b0011  # bufferable and modifiable, not cached
OKAY, SLVERR = 0b00, 0b10


class Axi(wiring.PureInterface):
    """Its signals have the names that Arm's specification gives them, in lower case."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Signal: ...


def _channel(prefix: str, flow: wiring.Flow, **widths: int) -> dict[str, wiring.Member]:
    members = {prefix + name: flow(width) for name, width in (widths | {"valid": 1}).items()}
    return members | {prefix + "ready": flow.flip()(1)}


def _address(addr_width: int) -> dict[str, int]:
    return {"id": 1, "addr": addr_width, "len": 8, "size": 3, "burst": 2, "lock": 1, "cache": 4}


def axi_reads(*, addr_width: int, data_width: int) -> Bus[Axi]:
    """The two read channels of an AXI4 master."""
    return Bus(
        Axi,
        _channel("ar", Out, **_address(addr_width), prot=3)
        | _channel("r", In, id=1, data=data_width, resp=2, last=1),
    )


def axi_writes(*, addr_width: int, data_width: int) -> Bus[Axi]:
    """The three write channels of an AXI4 master."""
    return Bus(
        Axi,
        _channel("aw", Out, **_address(addr_width), prot=3)
        | _channel("w", Out, data=data_width, strb=data_width // 8, last=1)
        | _channel("b", In, id=1, resp=2),
    )


def axi4(*, addr_width: int, data_width: int) -> Bus[Axi]:
    """An AXI4 master."""
    parameters.count("addr_width", addr_width, 12, 64)
    parameters.power_of_two("data_width", data_width, 8, 1024)
    writes = axi_writes(addr_width=addr_width, data_width=data_width)
    reads = axi_reads(addr_width=addr_width, data_width=data_width)
    return Bus(Axi, {**writes.members, **reads.members})


def axi4_lite(*, addr_width: int) -> Bus[Axi]:
    """An AXI4-Lite master."""
    parameters.count("addr_width", addr_width, 2, 64)
    return Bus(
        Axi,
        _channel("aw", Out, addr=addr_width, prot=3)
        | _channel("w", Out, data=32, strb=4)
        | _channel("b", In, resp=2)
        | _channel("ar", Out, addr=addr_width, prot=3)
        | _channel("r", In, data=32, resp=2),
    )
