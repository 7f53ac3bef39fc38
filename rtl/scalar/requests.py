"""What the scalar unit asks of the dispatcher."""

from amaranth import Signal, unsigned
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.commands import Queue
from tpugen.arch.isa import COMMAND_CODE, FIELDS
from tpugen.rtl.common.ports import Bus
from tpugen.rtl.common.types import Stream
from tpugen.rtl.engine import PC_BITS


class Action(enum.Enum, shape=3):
    SET = 0
    WAIT = 1
    SYNC = 2
    ISSUE = 3
    FINISH = 4  # wait for every queue
    SET_EXTENDED = 5


# The instruction fields that a request carries.
REQUEST_FIELDS = ("operand", "queue", "semaphore", "a_type", "w_type")

REQUEST = data.StructLayout(
    {
        "action": Action,
        **{name: FIELDS[name].width for name in REQUEST_FIELDS},
        "queue": range(max(Queue) + 1),  # wider than the field, for the send queue
        "command": COMMAND_CODE.width,
        "value": unsigned(32),
        "pc": PC_BITS,
    }
)


class DispatchPort(wiring.PureInterface):
    """Joins the scalar unit to the dispatcher.

    Ports:
        requests: Operands to set, commands to issue and waits, which are carried out in order.
        issued: Pulses when a command has joined its queue.
        ticket: With ``issued``, what the queue's semaphore will be once that command has ended.
        released: Pulses when a wait that holds the scalar unit up is over.
    """

    requests: Stream
    issued: Signal
    ticket: Signal
    released: Signal


def dispatch_port() -> Bus[DispatchPort]:
    """As the scalar unit sees it."""
    return Bus(
        DispatchPort,
        {
            "requests": Out(stream.Signature(REQUEST)),
            "issued": In(1),
            "ticket": In(32),
            "released": In(1),
        },
    )
