"""Turns a cell's netlist into words of state, and the word that each becomes at a clock edge."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tpugen.flow.fast.logic import Bit, Bits, Logic, chunks
from tpugen.flow.fast.netlist import Net, Netlist
from tpugen.flow.fast.words import WORD, Word


@dataclass(frozen=True)
class State:
    """A word of registers. The variable ``name`` is its value before the edge."""

    name: str
    initial: int
    next: Word


@dataclass(frozen=True)
class Machine:
    """Word *n* of a port is the variable ``port_n``, and an output's words are all ``states``.

    So neighbours read each other's outputs with no logic between. While the input ``gate`` is low,
    nothing changes; the next states are those for when it is high.
    """

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    states: list[State]
    gate: str | None


def word_names(port: str, width: int) -> list[str]:
    return [f"{port}_{index}" for index in range(-(-width // WORD))]


def in_order(words: Iterable[Word], done: Iterable[Word] = ()) -> Iterator[Word]:
    """``words`` and all that they need, operands first, but for those that are ``done``."""
    seen = set(done)
    pending = [(word, False) for word in words][::-1]
    while pending:
        word, ready = pending.pop()
        if ready:
            yield word
        elif word not in seen:
            seen.add(word)
            pending += [(word, True), *((operand, False) for operand in word.operands[::-1])]


def build_machine(netlist: Netlist, gates: Iterable[str]) -> Machine:
    """Of the inputs ``gates``, the first that the netlist shows to stop time becomes the gate."""
    logic = Logic()

    def variables(words: Mapping[str, list[Net]]) -> dict[Net, Bit]:
        return {
            net: Bit(logic.words.variable(name), place)
            for name, nets in words.items()
            for place, net in enumerate(nets)
        }

    outputs = _words(netlist.outputs)
    inner = _pack(netlist, exposed={net for nets in outputs.values() for net in nets})
    inputs = variables(_words(netlist.inputs))
    now = {net: bit for net, bit in variables(outputs | inner).items() if net in netlist.next}

    def step(held: Mapping[Net, Bit]) -> dict[Net, Bit]:
        values = netlist.settle(logic, {**inputs, **now, **held})
        return dict(zip(netlist.next, values.of(netlist.next.values()), strict=True))

    flags = {port: netlist.inputs[port][0] for port in gates if len(netlist.inputs[port]) == 1}
    gate = next((port for port, net in flags.items() if step({net: logic.low}) == now), None)
    before = netlist.settle(logic, inputs | now)
    for port, nets in netlist.outputs.items():
        if set(in_order(bit.word for bit in before.of(nets))) & {x.word for x in inputs.values()}:
            raise netlist.refusal(f"its output {port} follows an input with no register between")

    after = netlist.settle(logic, step({flags[gate]: logic.high} if gate else {}))
    first = netlist.settle(logic, {net: logic.high for net, one in netlist.initial.items() if one})

    def number(bits: Bits) -> int:
        return sum((bit == logic.high) << place for place, bit in enumerate(bits))

    states = [
        State(name, number(first.of(nets)), logic.word(after.of(nets), clean=False))
        for name, nets in (outputs | inner).items()
    ]
    widths = (
        {port: len(nets) for port, nets in ports.items()}
        for ports in (netlist.inputs, netlist.outputs)
    )
    return Machine(*widths, states=states, gate=gate)


def _words(ports: Mapping[str, list[Net]]) -> dict[str, list[Net]]:
    return {
        name: word
        for port, nets in ports.items()
        for name, word in zip(word_names(port, len(nets)), chunks(nets), strict=True)
    }


def _pack(netlist: Netlist, *, exposed: set[Net]) -> dict[str, list[Net]]:
    """Narrow registers share words. One that is an output already has its place there."""
    hidden = ([net for net in nets if net not in exposed] for nets in netlist.registers)
    words: list[list[Net]] = []
    for piece in sorted((x for nets in hidden for x in chunks(nets)), key=len, reverse=True):
        if room := next((word for word in words if len(word) + len(piece) <= WORD), None):
            room += piece
        else:
            words.append(piece)
    return {f"state{index}": word for index, word in enumerate(words)}
