"""The whole interconnect, with each link cabled to the opposite one."""

from collections import defaultdict
from typing import Any

import cocotb

from tpugen.arch.ici import INBOXES, NEIGHBOUR, PAYLOAD_FLITS, QUEUE_FLITS
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.cables import Wire, from_port, to_port
from tpugen.testbench.row_memory import span_data, spans
from tpugen.testbench.streams import StreamDriver, StreamMonitor

_HERE = 5


def _plug(bench: Bench) -> tuple[list[StreamDriver], list[StreamMonitor]]:
    chip = bench.chip
    bench.drive(control_pod={"chip_id": _HERE, "links_plugged": (1 << chip.links) - 1})
    for link in range(chip.links):
        Wire(bench, from_port(bench, f"ici{link}_tx"), to_port(bench, f"ici{link ^ 1}_rx"))
    return (
        [StreamDriver(bench, f"outbound_{core}") for core in range(chip.cores)],
        [StreamMonitor(bench, f"inbound_{core}") for core in range(chip.cores)],
    )


def _send(bench: Bench, peer: dict[str, int], offset: int, length: int) -> list[dict[str, Any]]:
    row_bytes, hbm = bench.chip.row_bytes, bench.random.getrandbits(1)
    return [
        {
            "peer": peer,
            "hbm": hbm,
            "empty": not length,
            "write": {
                "span": span,
                "data": bench.random.getrandbits(8 * row_bytes),
                "notify": not span["more"],
            },
        }
        for span in spans(offset, max(length, 1), row_bytes)
    ]


def _effects(bench: Bench, parcels: list[dict[str, Any]]) -> dict[Any, list[Any]]:
    """What the parcels write and signal, in order, for each peer."""
    effects = defaultdict[Any, list[Any]](list)
    for parcel in parcels:
        span, data, notify = parcel["write"].values()
        effect = (
            parcel["hbm"],
            span["row"],
            span["first"],
            span_data(span, data, bench.chip.row_bytes),
        )
        key = tuple(sorted(parcel["peer"].items()))
        effects[key].append((notify, None if parcel["empty"] else effect))
    return effects


@scenario
async def sends_arrive_whole_and_in_order(bench: Bench) -> None:
    chip, random, sent = bench.chip, bench.random, []
    drivers, monitors = _plug(bench)
    packet = PAYLOAD_FLITS * chip.link_width
    for _ in range(24):
        sender = random.randrange(chip.cores)  # each with inboxes of its own
        peer = {
            "core": random.randrange(chip.cores),
            "inbox": random.randrange(sender, INBOXES, chip.cores),
        }
        peer["chip"] = random.choice([_HERE, *range(NEIGHBOUR, NEIGHBOUR + chip.links)])
        length = random.choice([0, 1, chip.link_width, packet, random.randint(1, 3 * packet)])
        offset = random.getrandbits(38) & random.choice([-1, -packet])
        drivers[sender].queue += (parcels := _send(bench, peer, offset, length))
        sent += parcels
    await bench.until(lambda: sum(len(monitor.items) for monitor in monitors) >= len(sent))
    await bench.cycles(20)
    for core, monitor in enumerate(monitors):
        expected = [parcel for parcel in sent if parcel["peer"]["core"] == core]
        assert _effects(bench, monitor.items) == _effects(bench, expected)


@scenario
async def one_core_keeps_two_links_busy(bench: Bench) -> None:
    chip, (drivers, monitors) = bench.chip, _plug(bench)
    length, packets = 2 * PAYLOAD_FLITS * chip.link_width, 2 if bench.stall else 8
    for link in [0, 3] * (packets // 2):
        drivers[0].queue += _send(bench, {"chip": NEIGHBOUR + link}, 0, length)
    rows = len(drivers[0].queue)
    await bench.until(lambda: len(monitors[0].items) == rows)
    if not bench.stall and 2 * chip.link_width <= chip.row_bytes:
        times = monitors[0].times
        assert times[-1] - times[0] <= (packets + 1) * (PAYLOAD_FLITS + 2) + 2


@scenario
async def a_full_queue_holds_the_core_up(bench: Bench) -> None:
    """Short sends come faster than a link can frame them."""
    (drivers, monitors), sent = _plug(bench), []
    for link in range(bench.chip.links):
        peer = {"chip": NEIGHBOUR + link, "core": 0, "inbox": 0}
        for number in range(50):
            sent += _send(bench, peer, number * bench.chip.row_bytes, 1)
    drivers[0].queue += sent
    await bench.until(lambda: len(monitors[0].items) == len(sent))
    assert _effects(bench, monitors[0].items) == _effects(bench, sent)
    assert drivers[0].sent[-1] - drivers[0].sent[0] > len(sent), "nothing was held up"


@cocotb.test()
async def a_queue_gets_its_room_back(dut: Any) -> None:
    """Packets pass one at a time, until they have taken more than half of its room."""
    bench, sent = Bench(dut), list[dict[str, Any]]()
    await bench.reset()
    (drivers, monitors), peer = _plug(bench), {"chip": NEIGHBOUR, "core": 0, "inbox": 0}
    for _ in range(QUEUE_FLITS // PAYLOAD_FLITS // 2 + 2):
        drivers[0].queue += (
            parcels := _send(bench, peer, 0, PAYLOAD_FLITS * bench.chip.link_width)
        )
        sent += parcels
        await bench.until(lambda sent=sent: len(monitors[0].items) == len(sent), limit=500)
    assert _effects(bench, monitors[0].items) == _effects(bench, sent)


@cocotb.test()
async def cores_take_turns(dut: Any) -> None:
    bench, count = Bench(dut), 6
    await bench.reset()
    drivers, monitors = _plug(bench)
    for core, driver in enumerate(drivers):
        for _ in range(count):
            driver.queue += _send(bench, {"chip": _HERE, "core": 0, "inbox": core}, 0, 1)
    await bench.until(lambda: len(monitors[0].items) == count * len(drivers))
    senders = [parcel["peer"]["inbox"] for parcel in monitors[0].items]
    assert senders == senders[: len(drivers)] * count
