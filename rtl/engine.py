"""What every engine behind a command queue has in common."""

from amaranth import Module, Signal, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.commands import TAG_BITS
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.rtl.common.ports import Bus
from tpugen.rtl.common.types import Stream, ValueLike

# Commands carry the address of the instruction that issued them, for fault reports.
PC_BITS = 20

# No engine has room for more commands than this between their start and their end.
MOST_IN_FLIGHT = 63

CAUSE = range(max(Cause) + 1)
UNIT = range(max(Unit) + 1)
STALL = range(max(Stall) + 1)


class Fault(data.Struct):
    """There is a fault while ``cause`` is not zero. Whoever reports one holds it until reset."""

    cause: CAUSE
    unit: UNIT
    pc: unsigned(32)


class Event(data.Struct):
    """One queue's news in one cycle. Commands end in the order in which they start."""

    start: unsigned(1)
    tag: unsigned(TAG_BITS)  # of the command that starts
    end: unsigned(1)
    busy: unsigned(1)  # a command is between its start and its end
    moving: unsigned(1)  # data moved
    stall: STALL


class EnginePort(wiring.PureInterface):
    """Joins a command queue to the engine that carries its commands out.

    Ports:
        commands: The commands, in order.
        done: Pulses once for each command, in order, when its last write has landed.
        moving: The engine moves data in this cycle.
        stall: If it has data to move but cannot, the reason.
        fault: What has stopped it, if ``cause`` is not zero. Only a reset clears that.
    """

    commands: Stream
    done: Signal
    moving: Signal
    stall: Signal
    fault: Fault


def engine_port(command: data.Layout) -> Bus[EnginePort]:
    """As the queue sees it."""
    return Bus(
        EnginePort,
        {
            "commands": Out(stream.Signature(command)),
            "done": In(1),
            "moving": In(1),
            "stall": In(STALL),
            "fault": In(Fault),
        },
    )


def report_fault(
    m: Module, fault: Fault, *, cause: ValueLike, unit: ValueLike, pc: ValueLike
) -> None:
    """Under the caller's condition, latches a fault into ``fault``, unless it has one."""
    with m.If(fault.cause == Cause.NONE):
        m.d.sync += [fault.cause.eq(cause), fault.unit.eq(unit), fault.pc.eq(pc)]
