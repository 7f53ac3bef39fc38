"""The router, with a random table and packets on every input."""

from collections import defaultdict
from itertools import product
from typing import Any

import cocotb

from tpugen.arch.ici import CHANNELS, NEIGHBOUR, PAYLOAD_FLITS
from tpugen.rtl.ici.layouts import header_layout
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.payloads import pack, unpack
from tpugen.testbench.streams import StreamDriver, StreamMonitor, assert_back_to_back

_HERE = 3
# A way out: a link, and a channel of it, or None to be ejected there.
_Exit = tuple[int, int | None]


class _Router:
    """Each header's ``offset`` has the number of its input, so that order can be checked."""

    def __init__(self, bench: Bench) -> None:
        self._bench, links = bench, range(bench.chip.links)
        self._header = header_layout(bench.chip.ici)
        names = [f"arrivals_{link}_{channel}" for link in links for channel in range(CHANNELS)]
        self.inputs = [StreamDriver(bench, x) for x in (*names, *(f"injected_{n}" for n in links))]
        self.table: dict[int, _Exit] = {}
        self.expected = defaultdict[tuple[int, _Exit], list[Any]](list)
        self.left: dict[_Exit, list[Any]] = {(n, c): [] for n in links for c in range(CHANNELS)}
        self.left |= {(n, None): StreamMonitor(bench, f"ejected_{n}").items for n in links}
        self.times: list[list[int]] = [[] for _ in links]
        self.closed: set[_Exit] = set()
        self._within: list[int | None] = [None for _ in links]
        bench.agents.append(self._cycle)
        bench.drive(chip_id=_HERE)

    async def load(self, table: dict[int, _Exit]) -> None:
        self.table = table
        for chip, (link, channel) in table.items():
            route = {"write": 1, "chip": chip, "link": link, "channel": channel}
            self._bench.drive(route_write=route)
            await self._bench.cycles()
        self._bench.drive(route_write=0)

    def send(self, source: int, chip: int, length: int) -> None:
        bench, links = self._bench, self._bench.chip.links
        header = pack(self._header, {"peer": {"chip": chip}, "offset": source})
        data = [
            header,
            *(bench.random.getrandbits(8 * bench.chip.link_width) for _ in range(length)),
        ]
        flits = [{"data": flit, "last": index == length} for index, flit in enumerate(data)]
        if source < CHANNELS * links:
            way = self.table.get(chip, (source // CHANNELS, None))
            self.inputs[source].queue += flits
        else:
            way = source - CHANNELS * links, bench.random.choice([0, 1, None])
            channel = bench.random.randrange(CHANNELS) if way[1] is None else way[1]
            route = {"link": way[0], "channel": channel, "here": way[1] is None}
            self.inputs[source].queue += [{"item": flit, "route": route} for flit in flits]
        self.expected[source, way] += flits

    @property
    def done(self) -> bool:
        return sum(map(len, self.left.values())) >= sum(map(len, self.expected.values()))

    def source_of(self, header: dict[str, int]) -> int:
        return unpack(self._header, header["data"])["offset"]

    def check(self) -> None:
        found = defaultdict[tuple[int, _Exit], list[Any]](list)
        for way, flits in self.left.items():
            source = None
            for flit in flits:
                source = self.source_of(flit) if source is None else source
                found[source, way].append(flit)
                source = None if flit["last"] else source
        assert found == self.expected

    def _cycle(self) -> None:
        bench = self._bench
        for link, within in enumerate(self._within):
            if bench.get(f"departures_{link}_valid"):
                flit = bench.read(f"departures_{link}_flit")
                channel = flit.pop("channel")
                assert within in (None, channel), "a packet was broken off for another"
                assert (link, channel) not in self.closed, "a packet left without room"
                self._within[link] = None if flit["last"] else channel
                self.left[link, channel].append(flit)
                self.times[link].append(bench.now)
            room = [
                (link, c) not in self.closed and not bench.holds_back(f"room{link}_{c}")
                for c in range(CHANNELS)
            ]
            bench.drive(**{f"departures_{link}_room": sum(x << c for c, x in enumerate(room))})


@scenario
async def packets_follow_the_table(bench: Bench) -> None:
    router, random, last = _Router(bench), bench.random, bench.chip.most_chips - 1
    chips = {0, last, *random.choices(range(last), k=20)} - {_HERE}
    await router.load({c: (random.randrange(bench.chip.links), random.randrange(2)) for c in chips})
    for source in list(range(len(router.inputs))) * 8:
        chip = random.choice([*chips, _HERE, _HERE, NEIGHBOUR + random.randrange(bench.chip.links)])
        router.send(source, chip, random.choice([0, 0, 1, random.randint(0, PAYLOAD_FLITS)]))
    await bench.until(lambda: router.done)
    await bench.cycles(5)
    router.check()


@scenario
async def every_link_runs_at_once(bench: Bench) -> None:
    router, links = _Router(bench), bench.chip.links
    await router.load({10 + link: (link, 0) for link in range(links)})
    for link in list(range(links)) * 4:
        router.send(CHANNELS * link, 10 + (link + 1) % links, PAYLOAD_FLITS)
    await bench.until(lambda: router.done)
    router.check()
    for times in router.times * (not bench.stall):
        assert_back_to_back(times, slack=3)


@scenario
async def a_channel_without_room_lets_the_other_pass(bench: Bench) -> None:
    router = _Router(bench)
    router.closed.add((2, 0))
    await router.load({10: (2, 0), 11: (2, 1)})
    for channel in list(range(CHANNELS)) * 3:
        router.send(channel, 10 + channel, 5)
    await bench.until(lambda: len(router.left[2, 1]) == 18)
    router.closed.clear()
    await bench.until(lambda: router.done)
    router.check()


@scenario
async def bidders_take_turns_on_a_channel_while_the_other_flows(bench: Bench) -> None:
    router = _Router(bench)
    await router.load({10: (2, 0), 11: (2, 1)})
    for _ in range(4):
        for source in (0, 2):
            router.send(source, 10, 1)
        for _ in range(8):
            router.send(6, 11, 1)
    await bench.until(lambda: router.done)
    router.check()
    sources = [router.source_of(flit) for flit in router.left[2, 0][::2]]
    assert bench.stall or sources in ([0, 2] * 4, [2, 0] * 4)
    assert bench.stall or router.times[2][-1] - router.times[2][0] < 3 * 40


@cocotb.test()
async def every_way_out_serves_its_bidders_in_turn(dut: Any) -> None:
    bench, sources = Bench(dut), [0, 3, 4]
    for way in product(range(bench.chip.links), range(CHANNELS)):
        await bench.reset()
        router = _Router(bench)
        await router.load({10: way})
        for source in sources * 3:
            router.send(source, 10, 1)
        await bench.until(lambda router=router: router.done)
        served = [router.source_of(flit) for flit in router.left[way][::2]]
        assert sorted(served[:3]) == sources and served == served[:3] * 3, f"{way}: {served}"
