"""The wrapper that every RAM comes from."""

from amaranth import ClockSignal, Instance, Shape, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common.library import Library, flat_ports


class Ram(wiring.Component):
    """``depth`` words of ``width`` bits, written in ``lanes`` equal parts.

    ``ram.v`` states the contract. Read data is X until the first read: gate it with a valid bit.
    """

    write_enable: Signal
    write_address: Signal
    write_data: Signal
    read_enable: Signal
    read_address: Signal
    read_data: Signal

    def __init__(self, *, width: int, depth: int, lanes: int = 1) -> None:
        self._lanes, self._depth = lanes, depth
        address = max(Shape.cast(range(depth)).width, 1)
        super().__init__(
            {
                "write_enable": In(lanes),
                "write_address": In(address),
                "write_data": In(width),
                "read_enable": In(1),
                "read_address": In(address),
                "read_data": Out(width),
            }
        )

    def elaborate(self, platform: Library) -> Instance:
        return Instance(
            platform.template("ram"),
            p_WIDTH=len(self.read_data),
            p_LANES=self._lanes,
            p_DEPTH=self._depth,
            p_ADDRESS_BITS=len(self.read_address),
            i_clk=ClockSignal(),
            **{
                f"{'i' if flow is In else 'o'}_{name}": value
                for name, (flow, value) in flat_ports(self).items()
            },
        )
