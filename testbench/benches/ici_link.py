"""One end of a link, with the model as the other."""

from collections import deque
from typing import Any

import cocotb

from tpugen.arch.ici import BUFFER_FLITS, CHANNELS, PAYLOAD_FLITS
from tpugen.models.ici_link import LinkEnd, Packet
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.cables import Wire, from_port, to_port
from tpugen.testbench.streams import StreamMonitor, assert_back_to_back

_LONGEST = 1 + PAYLOAD_FLITS


class _Link:
    """Sends ``outgoing`` as the router would. The far end empties the channels in ``flowing``."""

    def __init__(self, bench: Bench, timeout: int = 0) -> None:
        self._bench, self.far = bench, LinkEnd(bench.chip.link_width)
        self.outgoing = [deque[Packet]() for _ in range(CHANNELS)]
        self.flowing = set(range(CHANNELS))
        self.delivered: list[list[Packet]] = [[] for _ in range(CHANNELS)]
        self.times: list[int] = []
        self.events: list[Any] = []
        self._leaving = deque[dict[str, int] | None]()
        self.arrivals = [StreamMonitor(bench, f"arrivals_{n}") for n in range(CHANNELS)]
        self.wires = [
            Wire(bench, from_port(bench, "tx"), lambda flit: flit and self.far.receive(flit)),
            Wire(bench, self.far.transmit, to_port(bench, "rx")),
        ]
        bench.agents.append(self._cycle)
        bench.drive(plugged=1, timeout=timeout)

    def packets(self, count: int, length: int | None = None) -> list[Packet]:
        random, bits = self._bench.random, 8 * self._bench.chip.link_width
        lengths = (
            length or random.choice([1, 2, _LONGEST, random.randint(1, _LONGEST)])
            for _ in range(count)
        )
        return [
            Packet(random.randrange(CHANNELS), tuple(random.getrandbits(bits) for _ in range(n)))
            for n in lengths
        ]

    def send(self, packets: list[Packet]) -> list[list[Packet]]:
        """Returns what is to be delivered."""
        for packet in packets:
            self.outgoing[packet.channel].append(packet)
        return [list(queue) for queue in self.outgoing]

    def count(self, event: str) -> int:
        return sum(events[event] for events in self.events)

    def _cycle(self) -> None:
        bench = self._bench
        self.events.append(bench.read("events"))
        room = bench.get("departures_room")
        ready = [queue for n, queue in enumerate(self.outgoing) if queue and room >> n & 1]
        if ready and not self._leaving and not bench.holds_back("departures"):
            channel, flits = bench.random.choice(ready).popleft()
            for index, flit in enumerate(flits, 1):
                self._leaving += [None] * (index > 1 and bench.random.random() < bench.stall / 10)
                self._leaving.append(
                    {"data": flit, "last": index == len(flits), "channel": channel}
                )
            self._leaving.append(None)
        flit = self._leaving.popleft() if self._leaving else None
        bench.drive(departures_valid=flit is not None)
        bench.drive(departures_flit=flit) if flit else bench.scramble("departures_flit")
        for channel in self.flowing:
            if self.far.buffers[channel] and not bench.holds_back(f"far{channel}"):
                self.delivered[channel].append(self.far.take(channel))
                self.times.append(bench.now)


@scenario
async def packets_cross_once_and_in_order(bench: Bench) -> None:
    link = _Link(bench, timeout=3000)
    expected, coming = link.send(link.packets(40)), link.packets(40)
    link.far.outgoing += coming
    flits = [
        [
            {"data": flit, "last": index == len(packet.flits)}
            for packet in coming
            for index, flit in enumerate(packet.flits * (packet.channel == channel), 1)
        ]
        for channel in range(CHANNELS)
    ]
    await bench.until(lambda: link.far.idle and len(link.times) == 40)
    await bench.until(lambda: sum(len(m.items) for m in link.arrivals) >= sum(map(len, flits)))
    await bench.cycles(100)
    assert link.delivered == expected and [monitor.items for monitor in link.arrivals] == flits
    assert link.count("flits") == sum(len(p.flits) for packets in expected for p in packets)
    assert bool(link.count("errors")) == bool(link.count("replays")) == bool(bench.stall)
    assert not link.count("down")


@scenario
async def long_packets_fill_the_wire_both_ways(bench: Bench) -> None:
    link, count = _Link(bench), 4 if bench.stall else 20
    expected = link.send([p._replace(channel=1) for p in link.packets(count, _LONGEST)])
    link.far.outgoing += [p._replace(channel=0) for p in link.packets(count, _LONGEST)]
    await bench.until(lambda: link.delivered == expected)
    await bench.until(lambda: len(link.arrivals[0].items) == count * _LONGEST)
    if not bench.stall:
        assert link.times[-1] - link.times[0] == (count - 1) * (_LONGEST + 1)
        assert_back_to_back(link.arrivals[0].times, slack=count - 1)


@scenario
async def credits_return_on_every_channel(bench: Bench) -> None:
    link, count = _Link(bench), BUFFER_FLITS // _LONGEST + 2
    packets = enumerate(link.packets(CHANNELS * count, _LONGEST))
    link.far.outgoing += [packet._replace(channel=n % CHANNELS) for n, packet in packets]
    await bench.until(lambda: all(len(m.items) == count * _LONGEST for m in link.arrivals))


@scenario
async def a_full_channel_holds_up_only_itself(bench: Bench) -> None:
    """Nor is its link down, however long that lasts."""
    link = _Link(bench, timeout=1500 if bench.stall else 200)
    full = bench.random.randrange(CHANNELS)
    packets = [p._replace(channel=n % CHANNELS) for n, p in enumerate(link.packets(28, 22))]
    expected, link.flowing = link.send(packets), {1 - full}
    await bench.until(lambda: link.delivered[1 - full] == expected[1 - full])
    await bench.cycles(300)
    held = sum(len(packet.flits) for packet in link.far.buffers[full])
    assert link.outgoing[full] and (bench.stall or held > BUFFER_FLITS - 2 * _LONGEST)
    link.flowing.add(full)
    await bench.until(lambda: link.delivered == expected)
    assert not link.count("down")


@scenario
async def a_link_goes_down_only_if_it_stays_cut(bench: Bench) -> None:
    link = _Link(bench, timeout=600)
    wire = bench.random.choice(link.wires)
    wire.is_cut = True
    await bench.cycles(700)
    assert not link.count("down"), "an idle link has no cause to go down"
    expected = link.send(link.packets(2, 3))
    await bench.cycles(150)
    wire.is_cut = False
    await bench.until(lambda: link.delivered == expected)
    await bench.cycles(100)
    assert not link.count("down")
    wire.is_cut = True
    link.send(link.packets(1))
    await bench.until(lambda: not any(link.outgoing))
    began = bench.now
    await bench.until(lambda: link.events[-1]["down"])
    assert 600 <= bench.now - began <= 630


@cocotb.test()
async def there_is_room_for_as_long_as_a_whole_packet_fits(dut: Any) -> None:
    """In the far end's buffer, and then in the one for replays. Three flits may be on their way."""
    bench, most = Bench(dut), BUFFER_FLITS - _LONGEST - 3
    for channels, left in ((1, 0b10), (CHANNELS, 0)):
        await bench.reset()
        link = _Link(bench)
        link.flowing, link.wires[1].is_cut = set(), channels > 1
        lengths = [PAYLOAD_FLITS] * (most // PAYLOAD_FLITS) + [most % PAYLOAD_FLITS]
        for stage, room in ((lengths, 0b11), ([1], left)):
            packets = (link.packets(1, length)[0] for length in stage)
            link.send([x._replace(channel=n % channels) for n, x in enumerate(packets)])
            await bench.cycles(sum(stage) + 30)
            assert bench.get("departures_room") == room
