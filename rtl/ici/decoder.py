"""The send engine's commands, from the operand registers."""

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import data

from tpugen.arch.address_map import ADDRESS_BITS, Space
from tpugen.arch.chip import Chip
from tpugen.arch.commands import COUNTS, Command, Operand, Queue
from tpugen.arch.faults import Cause
from tpugen.arch.ici import NEIGHBOUR, REMOTE_FIELDS
from tpugen.rtl.common.logic import any_of, assign, wire
from tpugen.rtl.common.types import Statements
from tpugen.rtl.dma.decoder import check_copy, decode_copy
from tpugen.rtl.ici.layouts import SEND_COMMAND
from tpugen.rtl.scalar.command_decoder import CommandDecoder, Operands


class SendDecoder(CommandDecoder):
    def __init__(self, m: Module, operands: Operands) -> None:
        super().__init__(m, operands)
        self._send = self.commands[Queue.SEND] = send = Signal(SEND_COMMAND, name="send_command")
        m.d.comb += send.copy.eq(decode_copy(m, "send", operands, send.copy.shape()))
        for name, (at, width) in REMOTE_FIELDS.items():
            m.d.comb += send.peer[name].eq(operands[Operand.DST_HI][at : at + width])
        self._no_peer = wire(m, "no_peer", self._names_no_peer())

    @staticmethod
    def layouts(chip: Chip) -> dict[Queue, data.StructLayout]:
        return {Queue.SEND: SEND_COMMAND}

    def checks(self, command: Command) -> dict[Cause, Value]:
        if not command.destinations:
            return {Cause.ADDRESS_OUT_OF_RANGE: self._no_peer}
        # The bits above the address name the peer, so they do not make it unmapped.
        destination = self._operands.destination._replace(unmapped=self._no_peer)
        return check_copy(command, self._operands, destination)

    def specialise(self, command: Command) -> Statements:
        if command.sources:
            return []
        copy, ones = self._send.copy, Cat(Const(1, 32) for _ in COUNTS)
        return [
            self._send.empty.eq(1),
            *assign(copy, zero=1, length=1, counts=ones),
            *assign(copy.destination, space=Space.VMEM, offset=0),
        ]

    def _names_no_peer(self) -> Value:
        """A send may name a core on a chip of the pod, or on one beyond a link that is plugged."""
        peer, pod, chip = self._send.peer, self._operands.pod, self._chip
        assert pod is not None
        used = sum((1 << width) - 1 << at for at, width in REMOTE_FIELDS.values())
        used |= (1 << ADDRESS_BITS - 32) - 1
        beyond_a_link = any_of(
            (peer.chip == NEIGHBOUR + link) & pod.links_plugged[link] for link in range(chip.links)
        )
        present = (peer.chip < pod.pod_chips) & (peer.chip < NEIGHBOUR) | beyond_a_link
        return (self._operands[Operand.DST_HI] & ~used).any() | (peer.core >= chip.cores) | ~present
