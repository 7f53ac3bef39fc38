"""How an engine tells the dispatcher what its commands are made of, and when they are wrong."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import Command, Operand, Queue
from tpugen.arch.faults import Cause
from tpugen.rtl.common.logic import any_of, delayed, select, wire
from tpugen.rtl.common.types import Statements, Stream, View
from tpugen.rtl.control import CoreBits, narrow_offset


class Address(NamedTuple):
    """``space`` is the memory whose window holds it, unless it is ``unmapped``, past them all.

    ``late_space`` and the ``offset`` in that memory come a cycle later.
    """

    space: Value
    unmapped: Value
    late_space: Value
    offset: Value


class Operands:
    """The operand registers, as the instruction in ``request`` finds them.

    ``pod`` is the chip's place in its pod, if it has links.
    """

    def __init__(
        self,
        m: Module,
        chip: Chip,
        registers: Mapping[Operand, Value],
        request: View,
        pod: View | None,
    ) -> None:
        self.chip, self._registers, self.request, self.pod = chip, registers, request, pod
        self.source = self._locate(m, "source", Operand.SRC, Operand.SRC_HI)
        self.destination = self._locate(m, "destination", Operand.DST, Operand.DST_HI)

    def __getitem__(self, operand: Operand) -> Value:
        return self._registers[operand]

    def misaligned(self, operands: Sequence[Operand], alignment: int) -> Value:
        return any_of(self[operand][: exact_log2(alignment)] for operand in operands)

    def in_vmem(self, address: Operand) -> Value:
        """The offset of an address. It wraps, so an address below VMEM is out of range."""
        return narrow_offset((self[address] - Space.VMEM.base)[:32], CoreBits.of(self.chip).vmem)

    def _locate(self, m: Module, name: str, low: Operand, high: Operand) -> Address:
        address, space = Cat(self[low], self[high]), Const(0)
        for candidate in list(Space)[1:]:
            above = address[exact_log2(candidate.base) : ADDRESS_BITS].any()
            space = Mux(above, candidate, space)
        late = delayed(m, f"{name}_space", space := wire(m, f"{name}_space", space))
        offset = (address[:ADDRESS_BITS] - select(late, [s.base for s in Space]))[:ADDRESS_BITS]
        return Address(space, address[ADDRESS_BITS:].any(), late, wire(m, f"{name}_offset", offset))


class CommandDecoder(ABC):
    """An engine's share of the dispatcher. Its constructor adds its logic to ``m``.

    That fills ``commands`` with the command for each of its queues, which must be valid a cycle
    after the operands are.
    """

    def __init__(self, m: Module, operands: Operands) -> None:
        self._m, self._operands, self._chip = m, operands, operands.chip
        self.commands: dict[Queue, View] = {}

    @staticmethod
    @abstractmethod
    def layouts(chip: Chip) -> dict[Queue, data.StructLayout]:
        """The engine's queues, and what each hands to it."""

    @abstractmethod
    def checks(self, command: Command) -> dict[Cause, Value]:
        """When the dispatcher must refuse ``command``, the most urgent cause first."""

    def specialise(self, command: Command) -> Statements:
        """Sets the fields that the opcode alone decides."""
        return []

    def interlock(self, entries: Mapping[Queue, Stream], tickets: Mapping[Queue, Value]) -> None:
        """May add waits of its own to the ``entries`` that are about to join the queues."""
        return
