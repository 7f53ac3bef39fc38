"""What the scalar unit asks of the dispatcher."""

from amaranth import unsigned
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.arch.commands import Queue
from tpugen.arch.isa import COMMAND_CODE, FIELDS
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


def dispatch_port() -> wiring.Signature:
    """The dispatcher, as the scalar unit sees it. Requests are carried out in order.

    ``issued`` pulses with the ``ticket`` of each ISSUE. ``released`` pulses when a SYNC or a FINISH
    is over.
    """
    return wiring.Signature(
        {
            "requests": Out(stream.Signature(REQUEST)),
            "issued": In(1),
            "ticket": In(32),
            "released": In(1),
        }
    )
