"""No program passes the model by luck of timing."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tpugen import Device, HazardError, assemble, load_chip
from tpugen.arch.address_map import Space
from tpugen.models import memory
from tpugen.testbench.programs.generator import random_program

GRAM = (Path(__file__).parents[2] / "examples" / "gram.s").read_text()
POINTERS = "li s0, VMEM\nli s1, HBM\nli s2, SMEM\n"


def fill(command, address, length=8):
    return f"set dst, {address}\nset length, {length}\n{command}.zero t0\n"


def store(source="s0"):
    return f"set src, {source}\nset dst, s1\nset length, 8\nstore t1\n"


def run(source, chip="v1"):
    return Device(chip, 8, "model").execute(assemble(POINTERS + source + "ecall"))


@pytest.mark.parametrize("line", [line for line in GRAM.splitlines() if " wait " in line])
def test_every_wait_of_the_example_is_needed(line):
    device, a = Device("v1", 8, "model"), np.arange(64).reshape(8, 8)
    with pytest.raises(HazardError, match="in a race with a write by command"):
        device.execute(assemble(GRAM.replace(line, "")), {"a": a})
    assert (device.execute(assemble(GRAM), {"a": a})["c"] == a @ a.T).all()


@pytest.mark.parametrize(
    ("first", "wait", "second"),
    [
        (fill("load", "s0"), "wait load, load, t0", fill("load", "7(s0)")),
        (
            fill("load", "s0") + "sync load, t0\n" + store(),
            "wait load, store, t1",
            fill("load", "s0"),
        ),
        (fill("load", "s2"), "sync load, t0", "lw t2, 4(s2)\n"),
        ("sw x0, 0(s2)\nsw x0, 4(s2)\n" + store("s2"), "sync store, t1", "sb x0, 0(s2)\n"),
        # The order may come through a third queue.
        (
            fill("load", "s0") + "wait store, load, t0\n" + fill("store", "s1"),
            "wait load, store, t0",
            fill("load", "s0"),
        ),
    ],
)
def test_a_race_is_found_and_a_wait_cures_it(first, wait, second):
    with pytest.raises(HazardError, match="race"):
        run(first + second)
    assert run(f"{first}{wait}\n{second}") == {}


def test_neighbouring_bytes_do_not_race():
    assert run(fill("load", "s0") + fill("load", "8(s0)")) == {}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (store(), "reads VMEM at 0x40000000, which nothing has written"),
        ("lw t0, 0(s2)\n", "reads SMEM"),
        ("j 0x1000\n", "reads IMEM"),
        ("set dst, s0\nset m, 1\nset n, 1\ndrain x0\n", "no matmul has written"),
        ("set count1, 2\nset dst_stride1, 7\n" + fill("load", "s0"), "twice"),
        (fill("load", "zero", 200), "reads IMEM at .* race"),
        (".output y, int8, 1\n", "the host reads HBM"),
    ],
)
def test_undefined_results_are_errors(source, message):
    with pytest.raises(HazardError, match=message):
        run(source)


def test_cores_race_in_hbm():
    with pytest.raises(HazardError, match=r"core 1.*core 0's store queue"):
        run(fill("store", "s1"), "v4")


def test_a_random_program_races_without_its_waits(seed):
    chip = load_chip("v5e", 4)
    case = random_program(chip, seed)
    text = assemble(re.sub(r"wait .*", "nop", case.source)).text
    with pytest.raises(HazardError, match="race"):
        Device(chip, backend="model").execute(replace(case.program, text=text), case.inputs)


def test_hbm_finds_the_races_that_a_plain_memory_does(random, monkeypatch):
    """Though it only lists the reads of zones that have not been written."""
    monkeypatch.setattr(memory, "_ZONE_BYTES", 64)
    monkeypatch.setattr(memory, "_LEAST_LISTED", 12)
    agents, found = [memory.Agent(None, 0, queue) for queue in range(2)], set()

    def outcome(hbm, region, access, writes):
        try:
            hbm.write(region, 1, access) if writes else hbm.read(region, access)
        except HazardError as error:
            return str(error).split()[0]

    for _ in range(200):
        both, tickets = (memory.Hbm(512), memory.Memory(Space.HBM, 512)), dict.fromkeys(agents, 0)
        for hbm in both:
            hbm.written[:] = True
        for _ in range(20):
            offset, length, count, stride = random.integers([0, 1, 1, 8], [300, 9, 5, 60]).tolist()
            region, agent = memory.Region(offset, length, [(count, stride)]), agents[offset % 2]
            clock = {x: n - int(random.integers(4)) for x, n in tickets.items()}
            tickets[agent] += 1
            access = memory.Access({x: max(n, 0) for x, n in clock.items()}, agent, tickets[agent])
            writes = random.random() < 0.2
            ours, plain = (outcome(hbm, region, access, writes) for hbm in both)
            assert ours == plain
            found.add(ours)
    assert found == {None, "reads", "writes"}
