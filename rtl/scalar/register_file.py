"""The scalar registers."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.rtl.common.logic import assign, delayed
from tpugen.rtl.common.ram import Ram


class RegisterFile(wiring.Component):
    """32 registers with two read ports. A read sees a write of the same cycle.

    ``values`` follow ``read`` by a cycle and hold until the next one. Writing register 0 writes
    nothing. After reset the registers are zeroed, which takes 32 cycles, until ``ready``.

    Ports:
        ready: The registers have been zeroed.
        read: Reads two registers.
        sources: Their numbers.
        values: Their values, from the next cycle until the next read.
        destination: The register to write in this cycle, or 0 for none.
        result: What it becomes.
    """

    ready: Out(1)
    read: In(1)
    sources: In(data.ArrayLayout(5, 2))
    values: Out(data.ArrayLayout(32, 2))
    destination: In(5)
    result: In(32)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        clearing = Signal(6)
        m.d.comb += self.ready.eq(clearing[5])
        with m.If(~self.ready):
            m.d.sync += clearing.eq(clearing + 1)

        # The RAMs are written a cycle late, so two writes can be on their way to them.
        late_destination = delayed(m, "destination", self.destination, reset=True)
        late_result = delayed(m, "result", self.result)
        for port in range(2):
            m.submodules[f"copy{port}"] = ram = Ram(width=32, depth=32)
            source = self.sources[port]
            m.d.comb += assign(
                ram,
                write_enable=~self.ready | late_destination.any(),
                write_address=Mux(self.ready, late_destination, clearing),
                write_data=Mux(self.ready, late_result, 0),
                read_enable=self.read,
                read_address=source,
            )
            newest, newer = source == self.destination, source == late_destination
            with m.If(self.read):
                bypass = delayed(m, f"bypass{port}", source.any() & (newest | newer))
                bypassed = delayed(m, f"bypassed{port}", Mux(newest, self.result, late_result))
            m.d.comb += self.values[port].eq(Mux(bypass, bypassed, ram.read_data))
        return m
