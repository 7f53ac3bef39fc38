"""What the model says about sends that could land at the wrong time."""

import numpy as np
import pytest

from tpugen import ChipFault, HazardError, InputError, KernelBuilder, Pod, Queue, load_chip
from tpugen.arch.faults import Cause

CHIP = load_chip("v5e", 4)


def run(*roles):
    """Each chip of a ring has a role. All have zeros in `mine`, and nothing in `landing`."""
    k = KernelBuilder(CHIP)
    mine, landing, me, ticket = k.vmem(16), k.vmem(32), k.chip_id(), k.variable()
    k.issue("load.zero", ticket=ticket, dst=mine, length=16)
    k.sync(Queue.LOAD, ticket)

    def send(chip, inbox=0, at=0):
        return lambda: k.send(chip, inbox, src=mine, dst=landing + at, length=16)

    steps = {
        "send": send,
        "wait": lambda count, inbox=0: lambda: k.wait_for_inbox(None, inbox, count),
        "read": lambda: lambda: k.issue("load", src=landing, dst=mine, length=16),
        "clear": lambda: lambda: k.issue("load.zero", dst=landing, length=16),
    }
    for chip, role in enumerate(roles):
        with k.when(me == chip):
            for name, *arguments in role:
                steps[name](*arguments)()
    pod = Pod(CHIP, len(roles), backend="model")
    pod.execute(k.build())
    return pod.stats.counters["sent_bytes"]


def test_sends_that_are_awaited():
    assert run([("send", 1), ("send", 1, 0, 16)], [("wait", 1), ("read",), ("wait", 2)]) == 32
    assert run([("send", 2)], [("send", 2, 0, 16)], [("wait", 2), ("read",)]) == 32
    # Chip 1 sends only once chip 2 has had the first.
    assert run([("send", 2)], [("wait", 1), ("send", 2)], [("wait", 1), ("send", 1), ("wait", 2)])


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        (([("send", 1)], [("read",), ("wait", 1)]), "chip 1, .* race .* chip 1, core 0's inbox 0"),
        (([("clear",), ("wait", 1)], [("send", 0)]), "race .* chip 0, core 0's load queue"),
        (([("send", 1)], []), "waiting for 0 of the 1 sends"),
        (([], [("send", 0)]), "sends to chip 0, which has ended"),
        (([("send", 2)], [("send", 2, 0, 16)], [("wait", 1), ("wait", 2)]), "different paths"),
        (([("send", 1)], [("wait", 1), ("wait", 2)], [("send", 1, 0, 16)]), "different paths"),
        (([("send", 2)], [("send", 2, 1)], [("wait", 1), ("wait", 1, 1)]), "race with a write"),
    ],
)
def test_a_send_that_may_land_at_the_wrong_time(roles, message):
    with pytest.raises(HazardError, match=message):
        run(*roles)


def test_a_fault_is_not_blamed_on_the_chip_that_sends_to_it():
    with pytest.raises(ChipFault) as caught:
        run([("send", 5)], [("send", 0)])
    assert (caught.value.cause, caught.value.chip) == (Cause.ADDRESS_OUT_OF_RANGE, 0)


def test_the_builder_takes_numpy_integers():
    assert run([("send", np.int16(1), np.uint8(3))], [("wait", 1, 3)]) == 16
    with pytest.raises(InputError, match="chip must be a whole number"):
        run([("send", 1.0)], [])


def test_chips_that_wait_for_each_other():
    with pytest.raises(ChipFault) as caught:
        run([("wait", 1), ("send", 1)], [("wait", 1), ("send", 0)])
    assert (caught.value.cause, caught.value.chip) == (Cause.WATCHDOG, 0)
