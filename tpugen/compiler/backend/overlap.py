"""Orders kernels so that the links work while the cores do.

Kernels are known by number. ``needs`` has those that each one reads, and ``links`` says which are
collectives. One of those is under way at a time, until a kernel needs its result.
"""

from collections.abc import Sequence
from heapq import heappop, heappush

from tpugen.kernels.lang.exchange import PACE


def under_collectives(
    needs: Sequence[set[int]], links: Sequence[bool], cycles: Sequence[float]
) -> list[int]:
    """It heads for the next collective, and starts that once the last should be over. Meanwhile it
    takes what does not need that last one."""
    count, readers = len(needs), [list[int]() for _ in needs]
    for reader, own in enumerate(needs):
        for source in own:
            readers[source].append(reader)
    goals = [count] * count  # the first collective that needs each kernel
    for n in reversed(range(count)):
        goals[n] = n if links[n] else min((goals[x] for x in readers[n]), default=count)
    lacking, order = [len(own) for own in needs], list[int]()
    ready: dict[bool, list[tuple[int, int]]] = {False: [], True: []}
    flying, left = None, 0.0

    def release(done: int | None) -> None:
        for n in readers[done] if done is not None else ():
            lacking[n] -= 1
            if not lacking[n]:
                heappush(ready[links[n]], (goals[n], n))

    for n in (n for n in range(count) if not needs[n]):
        heappush(ready[links[n]], (goals[n], n))
    while len(order) < count:
        if flying is not None and (left <= 0 or not ready[False]):
            flying = release(flying)
        elif flying is None and ready[True]:
            order.append(flying := heappop(ready[True])[1])
            left = PACE * cycles[flying]
        else:
            order.append(n := heappop(ready[False])[1])
            left -= cycles[n]
            release(n)
    return order


def in_flight(needs: Sequence[set[int]], links: Sequence[bool]) -> list[int | None]:
    """For kernels in their order: the collective that each is, or runs over."""
    flights, flying = list[int | None](), None
    for n, own in enumerate(needs):
        flights.append(flying := n if links[n] else None if flying in own else flying)
    return flights


def waits_for_links(
    needs: Sequence[set[int]], links: Sequence[bool], cycles: Sequence[float]
) -> dict[int, float]:
    """For kernels in their order: how long the cores wait for each collective."""
    waits = dict[int, float]()
    for n, flying in enumerate(in_flight(needs, links)):
        if flying == n:
            waits[n] = cycles[n]
        elif flying is not None:
            waits[flying] = max(waits[flying] - cycles[n] / PACE, 0)
    return waits
