"""One run of a compiled program, whose inputs and outputs may be the host's or already in HBM."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tpugen.arch.arrays import to_numpy
from tpugen.arch.errors import InputError, unknown
from tpugen.compiler.interface import Compiled
from tpugen.compiler.ir.types import HELD_AS
from tpugen.runtime.arrays import DeviceArray
from tpugen.runtime.heap import Block
from tpugen.runtime.operands import input_bytes
from tpugen.runtime.residents import Residents, Window
from tpugen.runtime.session import Session


class Launch:
    """Making one checks all that the user gave, and changes nothing.

    ``session`` is the device's, if it has one open.
    """

    def __init__(
        self,
        compiled: Compiled,
        session: Session | None,
        inputs: Mapping[str, Any],
        keep: Collection[str],
        donate: Collection[str],
    ) -> None:
        self._compiled, interface = compiled, compiled.interface
        if not isinstance(inputs, Mapping):
            takes = ", ".join(interface.inputs)
            raise InputError(f"give a dict of arrays by name; the program takes {takes}")
        _among("input", list(inputs), interface.inputs)
        self._keep = _among("output to keep", keep, interface.outputs)
        on_chip = {name: x for name, x in inputs.items() if isinstance(x, DeviceArray)}
        self._donated = [on_chip[name] for name in _among("DeviceArray to donate", donate, on_chip)]
        for name, array in on_chip.items():
            array._place(name)
            if array._session is not session:
                raise InputError(f"{name} is on another device; bring it over with put")

        self._sources: dict[str, Block] = {}  # of the buffers that the chip fills
        self._through_the_host: dict[str, DeviceArray] = {}
        self._given: dict[str, np.ndarray] = {}
        for name, x in inputs.items():
            if name not in on_chip:
                self._give(name, x)
            elif buffer := self._takes_as_it_lies(name, x):
                self._sources[buffer] = x._place(name)
            else:
                self._through_the_host[name] = x
        self._contents = {} if self._through_the_host else self._host_contents()

    def _give(self, name: str, value: Any) -> None:
        interface = self._compiled.interface
        array = interface.encode(name, to_numpy(name, value))
        if buffer := interface.inputs[name].buffer:
            self._given[buffer] = array

    def _host_contents(self) -> dict[str, bytes]:
        return input_bytes(self._compiled.program, self._given, others=self._sources)

    def _takes_as_it_lies(self, name: str, array: DeviceArray) -> str | None:
        """The input's buffer, unless the host must scale the array, or check its value."""
        interface = self._compiled.interface
        interface.check_shape(name, array.shape)
        port = interface.inputs[name]
        if port.buffer is None or port.scaling or array._port.scaling:
            return None
        stored = self._compiled.program.buffers[port.buffer].numpy
        if port.dtype in HELD_AS:  # which `put` holds as it is, or as float32
            alike = array._port.dtype == port.dtype or stored == np.float32
            return port.buffer if alike and array._stored == stored else None
        if array._stored != stored or (port.dtype == "bool" and array.dtype != bool):
            raise InputError(f"{name} holds {array.dtype} in HBM; the program takes {port.dtype}")
        return port.buffer

    def prepare(self, residents: Residents) -> Window:
        """The chip is then ready to start."""
        if self._through_the_host:
            for name, array in self._through_the_host.items():
                self._give(name, array)
            self._contents = self._host_contents()
        window, driver = residents.window(self._compiled), residents.session.driver
        self._bring_in(residents, window)
        driver.open_window(window.block.offset, window.block.size)
        driver.fill(self._compiled.program, self._contents)
        return window

    def collect(
        self, residents: Residents, window: Window
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The outputs, and the buffers that the host has read."""
        session, program = residents.session, self._compiled.program
        ports = self._compiled.interface.outputs
        kept = {ports[name].buffer for name in self._keep}
        buffers, outputs = session.driver.collect(program, leaving=kept), {}
        for name, port in ports.items():
            assert port.buffer
            if name in self._keep:
                buffer = program.buffers[port.buffer]
                block = residents.keep(window, port.buffer, buffer)
                outputs[name] = DeviceArray(session, block, buffer.numpy, port)
            else:
                outputs[name] = port.decode(buffers[port.buffer])
        return outputs, buffers

    def _bring_in(self, residents: Residents, window: Window) -> None:
        """Saves the last run's kept outputs from this one, and copies in the arrays it takes."""
        buffers, donated = self._compiled.program.buffers, [x._block for x in self._donated]
        there = {name for name, block in self._sources.items() if window.tenants.get(name) is block}
        for name, block in list(window.tenants.items()):
            spent = block in donated and (name in there or buffers[name].role == "output")
            if not spent:
                residents.move_out(window, name)
        for name, block in self._sources.items():
            if name not in there and window.copies.get(name) is not block:
                window.copies.pop(name, None)
                residents.copy(block, window.block.offset + buffers[name].offset)
        window.copies.clear()
        if self._compiled.interface.is_model:  # which never writes an input
            window.copies |= {n: x for n, x in self._sources.items() if buffers[n].role == "input"}
        window.tenants.clear()
        for array in self._donated:
            array._block = None


def _among(what: str, names: Collection[str], known: Collection[str]) -> list[str]:
    """One name may stand for a list of one."""
    if not isinstance(names, Collection):
        raise InputError(f"give a list with the name of each {what}, not {names!r}")
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in known:
            raise unknown(what, name, known)
    return names
