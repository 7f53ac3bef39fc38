"""Loads a program, with the same requests that a program would make."""

from amaranth import Module, Signal, Value, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.address_map import Space
from tpugen.arch.commands import COMMANDS, Operand
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.streams import fires
from tpugen.rtl.common.types import ValueLike
from tpugen.rtl.scalar.requests import Action, dispatch_port


class Launch(data.Struct):
    """The host's registers that describe a program."""

    text_address: unsigned(64)
    data_address: unsigned(64)
    text_bytes: unsigned(32)
    data_bytes: unsigned(32)
    entry: unsigned(32)


class Boot(wiring.Component):
    """After reset, copies the text to IMEM and any data to SMEM, then raises ``loaded``.

    Ports:
        launch: Where the program's text and data are in HBM.
        dispatch: The requests that load them.
        loaded: Both have landed.
    """

    launch: In(Launch)
    dispatch: Out(dispatch_port())
    loaded: Out(1)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        launch, requests = self.launch, self.dispatch.requests

        def copy(address: Value, length: Value, space: Space) -> list[dict[str, ValueLike]]:
            operands = {
                Operand.SRC: address[:32],
                Operand.SRC_HI: address[32:],
                Operand.DST: space.base,
                Operand.LENGTH: length,
            }
            sets = [{"action": Action.SET, "operand": o, "value": v} for o, v in operands.items()]
            return [*sets, {"action": Action.ISSUE, "command": COMMANDS["load"].code}]

        text = copy(launch.text_address, launch.text_bytes, Space.IMEM)
        script = [*text, *copy(launch.data_address, launch.data_bytes, Space.SMEM)]
        script.append({"action": Action.FINISH})

        step = Signal(range(len(script) + 1))
        with m.Switch(step):
            for index, fields in enumerate(script):
                with m.Case(index):
                    m.d.comb += [requests.valid.eq(1), *assign(requests.payload, **fields)]
        with m.If(fires(requests)):
            m.d.sync += step.eq(step + 1)
            with m.If((step == len(text) - 1) & (launch.data_bytes == 0)):
                m.d.sync += step.eq(len(script) - 1)
        with m.If(self.dispatch.released):
            m.d.sync += self.loaded.eq(1)
        return m
