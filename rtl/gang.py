"""Several engines behind one queue."""

from collections.abc import Callable, Sequence

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import wiring

from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.logic import all_of, any_of, up_down_counter, wire
from tpugen.rtl.common.streams import fires, fork, registered
from tpugen.rtl.common.types import Stream, ValueLike, View
from tpugen.rtl.engine import MOST_IN_FLIGHT, EnginePort


def gang(
    m: Module,
    name: str,
    engine: EnginePort,
    members: Sequence[EnginePort],
    share: Callable[[View, View, int], ValueLike],
) -> None:
    """Serves ``engine`` with ``members``. A command is done when all its shares are.

    ``share(command, part, number)`` adds the logic by which a member's ``part`` differs from the
    command, and gives whether there is one. Several members add two cycles of latency.
    """
    if len(members) == 1:
        wiring.connect(m, wiring.flipped(engine), members[0])
        return
    commands, wanted = registered(m, f"{name}_command", engine.commands), []
    for number, member in enumerate(members):
        m.d.comb += member.commands.payload.eq(commands.payload)
        wanted.append(share(commands.payload, member.commands.payload, number))
    sharing = wire(m, f"{name}_sharing", Cat(wanted))
    awaited = add_fifo(m, f"{name}_awaited", len(members), 16)
    m.d.comb += awaited.tail.payload.eq(sharing)
    fork(
        m, name, commands, [*(member.commands for member in members), awaited.tail], Cat(sharing, 1)
    )
    pulses = [member.done for member in members]
    m.d.comb += awaited.head.ready.eq(all_done(m, name, pulses, awaited.head))

    moving = wire(m, f"{name}_moving", any_of(member.moving for member in members))
    m.d.sync += engine.done.eq(fires(awaited.head))
    m.d.comb += engine.moving.eq(moving)
    for member in reversed(members):
        with m.If(member.stall.any()):
            m.d.comb += engine.stall.eq(Mux(moving, 0, member.stall))
        with m.If(member.fault.cause.any() & ~engine.fault.cause.any()):
            m.d.sync += engine.fault.eq(member.fault)


def all_done(m: Module, name: str, pulses: Sequence[Value], awaited: Stream) -> Value:
    """Whether each of ``pulses`` whose bit is set in the ``awaited`` item has come, once for it."""
    finished = []
    for index, pulse in enumerate(pulses):
        needed = awaited.payload[index]
        taken = fires(awaited) & needed
        count = up_down_counter(m, f"{name}_finished{index}", MOST_IN_FLIGHT, up=pulse, down=taken)
        finished.append(~needed | count.any())
    return all_of(finished)
