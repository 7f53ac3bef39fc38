"""Ports that are used in step with each other."""

from collections.abc import Sequence

from amaranth import Module

from tpugen.rtl.common.fifo import add_fifo
from tpugen.rtl.common.streams import pipe
from tpugen.rtl.common.types import Stream
from tpugen.rtl.memory.port import ReadPort

_SLACK = 16


def with_slack(m: Module, name: str, ports: Sequence[ReadPort]) -> list[Stream]:
    """A stream of requests for each read port.

    If there are several, each has a queue, so that one that loses its bank holds up no other.
    """
    if len(ports) == 1:
        return [ports[0].request]
    tails = []
    for index, port in enumerate(ports):
        queue = add_fifo(m, f"{name}{index}", port.request.payload.shape(), _SLACK)
        m.d.comb += pipe(queue.head, port.request)
        tails.append(queue.tail)
    return tails
