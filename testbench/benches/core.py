"""A whole core on random programs, against the chip model. It also checks the event port."""

from itertools import groupby
from typing import Any

import cocotb
import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip_file import load_chip
from tpugen.arch.commands import Queue
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.ici import INBOXES
from tpugen.arch.timing import HALVED_ROWS
from tpugen.arch.units import round_up
from tpugen.kernels.formats.assembler import assemble
from tpugen.rtl.common.ports import port_names
from tpugen.runtime.compare import compare
from tpugen.runtime.device import Device
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.programs.generator import random_program
from tpugen.testbench.row_memory import RowMemory, spans
from tpugen.testbench.streams import StreamDriver, StreamMonitor


def _spin(bench: Bench, first: str = "") -> tuple[RowMemory, StreamMonitor]:
    """Starts a program that never ends. Returns its 8 KiB of HBM, and the writes to that."""
    text = assemble(f"{first}\nj .").text
    hbm = RowMemory(bench, np.frombuffer(text.ljust(8192, b"\0"), np.uint8), latency=20)
    hbm.serve_reads("hbm_read")
    bench.drive(launch={"text_address": Space.HBM.base, "text_bytes": len(text)}, hbm_limit=4096)
    return hbm, hbm.serve_writes("hbm_write")


def _serve_hbm(bench: Bench, hbm: RowMemory) -> tuple[list[StreamMonitor], list[StreamMonitor]]:
    """Returns each channel's reads, and each one's writes."""
    reads, writes = (port_names(x, bench.chip.hbm_channels) for x in ("hbm_read", "hbm_write"))
    return list(map(hbm.serve_reads, reads)), list(map(hbm.serve_writes, writes))


def _is_working(events: Any) -> bool:
    return events["retired"] or any(queue["moving"] for queue in events["queues"])


@scenario
async def another_chip_writes_no_more_than_the_host_allows(bench: Bench) -> None:
    """Without links, a core has no way in at all."""
    if not bench.chip.links:
        assert not hasattr(bench.dut, "inbound_valid")
        return
    rows = 4096 // bench.chip.port_bytes
    for row, cause in ((rows, Cause.ADDRESS_OUT_OF_RANGE), (5, Cause.AXI_ERROR)):
        hbm, _ = _spin(bench)
        hbm.failing.add(5)
        writes = [{"span": {"row": at}, "data": 7, "notify": 1} for at in (rows - 1, row)]
        StreamDriver(bench, "inbound", [{"hbm": 1, "write": write} for write in writes])
        await bench.cycles()
        await bench.until(lambda: bench.read("status")["fault"]["cause"])
        await bench.cycles(60)
        assert bench.read("status")["fault"] == {"cause": cause, "unit": Unit.RECEIVE, "pc": 0}
        assert hbm.bytes[4096 - bench.chip.port_bytes] == 7 and not hbm.bytes[4096:].any()
        await bench.reset()


@scenario
async def a_send_counts_in_its_own_inbox_alone(bench: Bench) -> None:
    for own in range(INBOXES * bool(bench.chip.links)):
        store = "li t0, HBM + 2048\nset dst, t0\nset length, 4\nstore.zero zero"
        _, writes = _spin(bench, f"li t1, 1\nsync inbox{own}, t1\n{store}")
        sends = [{"peer": {"inbox": n}, "empty": 1, "write": {"notify": 1}} for n in range(INBOXES)]
        driver = StreamDriver(bench, "inbound")
        await bench.cycles(20)
        driver.queue += sends[:own] + sends[own + 1 :]
        await bench.cycles(250)
        assert not writes.items
        driver.queue.append(sends[own])
        await bench.until(lambda writes=writes: writes.items, limit=2000)
        await bench.reset()


@scenario
async def stores_and_other_chips_take_turns_at_hbm(bench: Bench) -> None:
    half, row = 2048, bench.chip.port_bytes
    _, writes = _spin(bench, f"li t0, HBM + {half}\nset dst, t0\nset length, 2047\nstore.zero zero")
    await bench.until(lambda: writes.items)
    theirs = [{"hbm": 1, "write": {"span": span}} for span in spans(0, half, row)]
    if bench.chip.links:
        StreamDriver(bench, "inbound", theirs)
    await bench.until(lambda: len(writes.items) == len(theirs) * (1 + bool(bench.chip.links)))
    if bench.chip.links and not bench.stall:
        turns = groupby(item["span"]["row"] * row < half for item in writes.items)
        assert max(len(list(turn)) for _, turn in turns) <= 16


@scenario
async def random_programs_match_the_model(bench: Bench) -> None:
    # The other cores and the SparseCores are left to the chip bench.
    chip = load_chip(bench.chip, overrides={"cores": 1, "sparsecores": 0, "counters": True})
    case = random_program(chip, bench.random.getrandbits(32), commands=30)
    model = Device(chip, backend="model")
    expected = model.execute(case.program, case.inputs)

    memory, text = case.inputs["memory"], np.frombuffer(case.program.text, np.uint8)
    contents = np.concatenate([memory, text, np.zeros(-(len(memory) + len(text)) % 4096, np.uint8)])
    hbm = RowMemory(bench, contents, latency=20)
    _serve_hbm(bench, hbm)
    if chip.cmem:
        cmem = RowMemory(bench, np.zeros(min(chip.cmem, 1 << 20), np.uint8), latency=3)
        cmem.serve_reads("cmem_read")
        cmem.serve_writes("cmem_write")
    launch = {"text_address": Space.HBM.base + len(memory), "text_bytes": len(text)}
    if chip.links:
        bench.drive(pod={"pod_chips": 1})
        StreamMonitor(bench, "outbound", StreamDriver(bench, "inbound").queue.append)
    bench.drive(launch=launch, hbm_limit=len(contents))
    events: list[Any] = []
    bench.agents.append(lambda: events.append(bench.read("events")))
    await bench.cycles()
    while not ((status := bench.read("status"))["finished"] or status["fault"]["cause"]):
        await bench.cycles()
        await bench.until(
            lambda was=status: _is_working(events[-1]) or bench.read("status") != was, 1000
        )
        assert bench.now < 100_000
    await bench.cycles(2)
    assert not bench.read("status")["fault"]["cause"], bench.read("status")
    compare({"memory": hbm.bytes[: len(memory)]}, expected)

    counters = model.stats.counters
    assert sum(event["retired"] for event in events) == counters["instructions"]
    assert sum(event["work"]["macs"] for event in events) == model.stats.macs
    for name in ("hbm_read_bytes", "hbm_write_bytes", "sent_bytes"):
        assert sum(event[name] for event in events) == counters[name]
    for queue in chip.queues:
        news = [event["queues"][queue.slot] for event in events]
        tags = [0] * (queue is Queue.LOAD) + case.tags[queue]  # the boot comes first
        assert [event["tag"] for event in news if event["start"]] == tags
        assert sum(event["end"] for event in news) == len(tags)
    for news in (event["queues"][queue.slot] for event in events for queue in chip.queues):
        assert not (news["moving"] and news["stall"]), "a queue moves, and says that it is stalled"
    for queue in (Queue.LOAD, Queue.STORE):
        news = [event["queues"][queue.slot] for event in events]
        assert any(x["moving"] for x in news) and any(x["stall"] == Stall.MEMORY for x in news)
    assert max(sum(q["busy"] for q in event["queues"]) for event in events) >= 3


@cocotb.test()
async def the_first_fault_of_any_unit_stands(dut: Any) -> None:
    """Each program takes its bad address from its data, which the boot must therefore load."""
    bench = Bench(dut)
    chip, block = bench.chip, "set m, 1; set n, 1; set k, 1; set length, 256; "
    product = f"matmul zero, {chip.dtypes[0].name}, {chip.dtypes[0].name}"
    cases = [
        (Unit.SCALAR, "lw t0, 0(s0)"),
        (Unit.SCALAR, "load zero"),
        (Unit.LOAD, "set dst, s0; load.zero zero"),
        (Unit.STORE, "li t0, HBM + 4096; set dst, t0; store.zero zero"),
        # With two channels, only the second has its half of this copy out of range.
        (
            Unit.LOAD,
            "li t0, HBM + 4096 - 512; set src, t0; set dst, s1; set length, 1024; load zero",
        ),
        (Unit.WEIGHTS, f"set src, s1; set weights, s0; {product}"),
        (Unit.MATMUL, f"set src, s0; set weights, s1; {product}"),
        (Unit.DRAIN, "set dst, s0; drain zero"),
        (Unit.VECTOR, "set routine, s0; vector zero"),
        *[(Unit.SEND, "set src, s0; set dst, s1; send zero")] * bool(chip.links),
    ]
    for unit, source in cases:
        await bench.reset()
        lines = f"li t0, SMEM; lw s0, 0(t0); li s1, VMEM; {block}{source}; ecall".split(";")
        text = assemble("\n".join(lines)).text
        data = (Space.VMEM.base + chip.vmem).to_bytes(4, "little")
        image = (text.ljust(512, b"\0") + data).ljust(4096, b"\0")
        hbm = RowMemory(bench, np.frombuffer(image, np.uint8))
        _serve_hbm(bench, hbm)
        launch = {"text_address": Space.HBM.base, "text_bytes": len(text)}
        launch |= {"data_address": Space.HBM.base + 512, "data_bytes": len(data)}
        bench.drive(
            launch=launch, hbm_limit=4096, **{"pod": {"pod_chips": 1}} if chip.links else {}
        )
        await bench.cycles()
        await bench.until(lambda: bench.read("status")["fault"]["cause"], limit=1000)
        await bench.cycles(4)
        fault = {"cause": Cause.ADDRESS_OUT_OF_RANGE, "unit": unit, "pc": len(text) - 8}
        assert bench.read("status")["fault"] == fault


@cocotb.test()
async def channels_share_long_copies_and_stores_queue_up(dut: Any) -> None:
    """A run goes to VMEM and back. Then so do its first bytes, one by one, while HBM takes none."""
    bench = Bench(dut)
    await bench.reset()
    row, count, channels = bench.chip.port_bytes, 24, bench.chip.hbm_channels
    length = HALVED_ROWS * row
    first, second, third = (4096 + n * length for n in range(3))
    source = f"""
        li s0, VMEM + {length}; li s1, {length}; li s2, HBM + {first}; li s3, HBM + {second}
        set src, s2; set dst, s0; set length, s1; load t0; sync load, t0
        set src, s0; set dst, s3; set length, s1; store t0; sync store, t0
        li s3, HBM + {third}; addi s4, s3, {count}
        next: set src, s0; set dst, s3; set length, 1; store zero
        addi s0, s0, 1; addi s3, s3, 1; bne s3, s4, next; ecall
    """
    text = assemble(source.replace(";", "\n")).text
    contents = bench.numpy.integers(0, 256, round_up(third + count, 4096), np.uint8)
    contents[: len(text)] = list(text)
    hbm = RowMemory(bench, contents)
    reads, writes = _serve_hbm(bench, hbm)
    launch = {"text_address": Space.HBM.base, "text_bytes": len(text)}
    bench.drive(launch=launch, hbm_limit=len(contents))
    await bench.until(lambda: sum(len(port.items) for port in writes) == HALVED_ROWS, limit=1000)
    for port in writes:
        port.paused = True
    shares = [sum(x["row"] * row >= first for x in port.items) for port in reads]
    assert shares + [len(port.items) for port in writes] == [HALVED_ROWS // channels] * 2 * channels
    await bench.cycles(20 * count)
    for port in writes:
        port.paused = False
    await bench.until(lambda: bench.read("status")["finished"], limit=1000)
    contents[second:third] = contents[first:second]
    contents[third:][:count] = contents[first:][:count]
    compare({"hbm": hbm.bytes}, {"hbm": contents})
