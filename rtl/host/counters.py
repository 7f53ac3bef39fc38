"""The performance counters, which add up the event ports."""

from collections.abc import Collection

from amaranth import Const, Module, Mux, Signal, Value

from tpugen.arch.commands import Queue
from tpugen.arch.faults import Stall
from tpugen.arch.formats import Format
from tpugen.arch.registers import COUNTER_BITS, COUNTERS, TILE_COUNTERS
from tpugen.rtl.common.logic import delayed, select
from tpugen.rtl.common.types import View
from tpugen.rtl.mxu.geometry import belongs_to


def count_events(
    m: Module,
    prefix: str,
    events: View,
    queues: Collection[Queue],
    formats: Collection[Format],
    *,
    clear: Value,
) -> dict[str, Value]:
    """Every counter of the register map, by name. They wrap, and those of absent parts read 0."""
    steps: dict[str, Value] = {
        "instructions": events.retired,
        "hbm_read_bytes": events.hbm_read_bytes,
        "hbm_write_bytes": events.hbm_write_bytes,
    }
    if Queue.SEND in queues:
        steps["sent_bytes"] = events.sent_bytes
    for format in formats:
        mine = belongs_to(events.work.dtype, format)
        steps[f"macs_{format.name}"] = Mux(mine, events.work.macs, 0)
    for queue in queues:
        event, name = events.queues[queue.slot], queue.name.lower()
        steps[f"{name}_busy"] = event.busy
        steps[f"{name}_waiting"] = event.stall.matches(Stall.SEMAPHORE, Stall.ACCUMULATOR)
        steps[f"{name}_stalled"] = event.stall.matches(Stall.MEMORY, Stall.MXU)

    counters: dict[str, Value] = dict.fromkeys(COUNTERS, Const(0, COUNTER_BITS))
    for name, step in steps.items():
        counters[name] = counter(m, f"{prefix}_{name}", step, clear)
    return counters


def count_sparse_events(
    m: Module, events: View, chosen: Value, *, clear: Value
) -> dict[str, Value]:
    """The SparseCores' counters, by register. Those of the tiles are for the ``chosen`` one."""
    counters = {}
    for name in ("read_bytes", "write_bytes"):
        step = sum((core[name] for core in events), start=Const(0))
        counters[f"sparse_{name}"] = counter(m, f"sparse_{name}", step, clear)
    tiles = [tile for core in events for tile in core.tiles]
    for name in TILE_COUNTERS:
        each = [counter(m, f"tile{n}_{name}", tile[name], clear) for n, tile in enumerate(tiles)]
        counters[f"tile_{name}"] = delayed(m, f"tile_{name}", select(chosen, each), reset=True)
    return counters


def counter(m: Module, name: str, step: Value, clear: Value) -> Value:
    total = Signal(COUNTER_BITS, name=name)
    m.d.sync += total.eq(Mux(clear, 0, total + step))
    return total
