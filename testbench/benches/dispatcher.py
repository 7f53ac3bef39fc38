"""The dispatcher: tickets, waits and the accumulator interlock, against engines that dawdle."""

from collections import deque
from itertools import product
from typing import Any

import cocotb

from tpugen.arch.address_map import Space
from tpugen.arch.commands import (
    ADDRESSES,
    COMMANDS,
    CORE_SEMAPHORES,
    COUNTS,
    EXTENDED_OPERANDS,
    INBOX_SEMAPHORES,
    K_BITS,
    SCALARS,
    Command,
    Operand,
    Queue,
)
from tpugen.arch.errors import HazardError
from tpugen.arch.faults import Cause, Stall, Unit
from tpugen.arch.formats import DTYPE_BY_CODE
from tpugen.arch.ici import INBOXES, NEIGHBOUR, REMOTE_FIELDS
from tpugen.arch.packed import PACKED_BY_CODE
from tpugen.arch.timing import QUEUE_ENTRIES
from tpugen.arch.vector import EXTENT_BITS
from tpugen.arch.widths import commands_of
from tpugen.models.core import Core, Shared
from tpugen.models.ici import Node
from tpugen.models.memory import Memory
from tpugen.models.trap import Trap
from tpugen.rtl.scalar.requests import Action
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.decoded import decoded
from tpugen.testbench.streams import StreamDriver, StreamMonitor

_ENGINES = [queue for queue in Queue if queue not in (Queue.SIGNAL, Queue.SPARSE, Queue.SEND)]
_SETS = Action.SET, Action.SET_EXTENDED
_COMMANDS = [command for command in COMMANDS.values() if command.queue in _ENGINES]
_POD = {"chip_id": 0, "pod_chips": 5, "links_plugged": 0b1011}


class _Engine:
    """Takes a queue's commands, and finishes each a random time later."""

    def __init__(self, bench: Bench, queue: Queue) -> None:
        self._bench, self._name, self._due = bench, queue.name.lower(), deque[int]()
        self.commands = StreamMonitor(bench, f"{self._name}_commands", self._take)
        self.finished: list[int] = []
        bench.agents.append(self._cycle)

    def _take(self, command: object) -> None:
        self._due.append(self._bench.now + self._bench.random.choice([1, 5, 150]))

    def _cycle(self) -> None:
        done = bool(self._due) and self._due[0] <= self._bench.now
        self._bench.drive(**{f"{self._name}_done": done})
        if done:
            self._due.popleft()
            self.finished.append(self._bench.now + 1)


def _legal_operands(bench: Bench, command: Command) -> dict[Operand, int]:
    chip, random, vmem = bench.chip, bench.random, Space.VMEM.base
    if command.destinations:
        operands = {
            Operand.LENGTH: random.randint(1, 99),
            Operand.DST: command.destinations[-1].base,
        }
        return operands | ({Operand.SRC: vmem + 512} if command.sources else {})
    operands = {Operand.SRC: vmem, Operand.WEIGHTS: vmem, Operand.DST: vmem, Operand.K: 3}
    operands[Operand.LENGTH] = 2
    operands[Operand.ROUTINE] = Space.RMEM.base
    operands |= {address: vmem + 4 * random.randrange(999) for address in ADDRESSES}
    operands |= {scalar: random.getrandbits(32) for scalar in SCALARS}
    bank = random.randrange(2) * chip.bank_rows
    return operands | {Operand.M: 1, Operand.N: random.randint(1, chip.columns), Operand.ACC: bank}


def _requests(
    command: Command, operands: dict[Operand, int], **fields: int
) -> list[dict[str, Any]]:
    sets = [
        {"action": _SETS[o.is_extended], "operand": o % EXTENDED_OPERANDS, "value": v}
        for o, v in operands.items()
    ]
    # A command must ignore the value, which no semaphore has reached.
    return [*sets, {"action": Action.ISSUE, "command": command.code, "value": 1 << 30, **fields}]


def _tickets(bench: Bench) -> list[int]:
    """A list that gains each ticket as it is issued."""
    tickets: list[int] = []
    bench.agents.append(
        lambda: tickets.extend([bench.get("dispatch_ticket")] * bench.get("dispatch_issued"))
    )
    return tickets


@scenario
async def commands_start_only_when_they_may(bench: Bench) -> None:
    random, code = bench.random, bench.chip.dtypes[0].code
    engines = {queue: _Engine(bench, queue) for queue in _ENGINES}
    driver, released = StreamDriver(bench, "dispatch_requests"), bench.pulses("dispatch_released")
    tickets, events = _tickets(bench), []
    bench.agents.append(lambda: events.append(bench.read("events")))

    # For each queue's commands: the tag, the operands, and the tickets that must have retired.
    issued: dict[Queue, list[tuple[int, dict[Operand, int], dict[Queue, int]]]] = {
        q: [] for q in _ENGINES
    }
    needs: dict[Queue, dict[Queue, int]] = {queue: {} for queue in _ENGINES}
    expected_tickets, last_use = [], {}
    legal = [command for command in commands_of(bench.chip) if command in _COMMANDS]
    for tag in range(80):
        # The last take turns on one bank, so that the interlock holds some up with any seed.
        command = random.choice(legal) if tag < 64 else COMMANDS[("matmul", "drain")[tag % 2]]
        waiter, semaphore = random.choice(command.queues), random.choice(_ENGINES)
        value = len(issued[semaphore]) - random.choice([0, 1, 5, 99])
        driver.queue.append(
            {"action": Action.WAIT, "queue": waiter, "semaphore": semaphore, "value": value}
        )
        needs[waiter][semaphore] = max(needs[waiter].get(semaphore, 0), value)
        operands = _legal_operands(bench, command) | ({Operand.ACC: 0} if tag >= 64 else {})
        driver.queue += _requests(command, operands | {Operand.TAG: tag}, a_type=code, w_type=code)
        for queue in command.queues:
            issued[queue].append((tag, operands, dict(needs[queue])))
        expected_tickets.append(len(issued[command.queue]))
        if other := {Queue.MATMUL: Queue.DRAIN, Queue.DRAIN: Queue.MATMUL}.get(command.queue):
            must = issued[command.queue][-1][2]
            must[other] = max(must.get(other, 0), last_use.get((other, operands[Operand.ACC]), 0))
            last_use[command.queue, operands[Operand.ACC]] = expected_tickets[-1]
    loads = len(issued[Queue.LOAD])
    driver.queue += [
        {"action": Action.SYNC, "semaphore": Queue.LOAD, "value": loads},
        {"action": Action.FINISH},
    ]
    await bench.until(lambda: len(released) == 2)
    await bench.cycles(2)

    assert tickets == expected_tickets
    assert released[0] > engines[Queue.LOAD].finished[loads - 1]
    for queue, engine in engines.items():
        assert len(engine.finished) == len(issued[queue]) and released[1] > engine.finished[-1]
        news = [event[queue] for event in events]
        assert [e["tag"] for e in news if e["start"]] == [tag for tag, _, _ in issued[queue]]
        assert sum(e["end"] for e in news) == len(issued[queue])
        for got, start, (_, operands, must) in zip(
            engine.commands.items, engine.commands.times, issued[queue], strict=True
        ):
            assert all(start > engines[q].finished[n - 1] for q, n in must.items() if n > 0)
            if "length" in got:
                assert (got["length"], got["counts"]) == (operands[Operand.LENGTH], [1, 1, 1])
            elif "last_pass" in got:
                assert got["offsets"] == [operands[x] - Space.VMEM.base for x in ADDRESSES]
                assert got["scalars"] == [operands[x] for x in SCALARS]
                assert divmod(operands[Operand.N] - 1, bench.chip.size) == (
                    got["last_pass"],
                    got["final_lane"],
                )
            else:
                assert got["last_column"] == operands[Operand.N] - 1
    stalls = {event[queue]["stall"] for event in events for queue in _ENGINES}
    assert stalls == {Stall.NONE, Stall.SEMAPHORE, Stall.ACCUMULATOR}


def _refusal(
    bench: Bench, command: Command, operands: dict[Operand, int], types: dict[str, int]
) -> Cause:
    """What the model's scalar unit has against a command; the engines' faults come later."""
    node = Node(_POD | {"fault": 1})  # to which nothing is delivered
    core = Core(bench.chip, 0, Shared(bench.chip, Memory(Space.HBM, 4096), 0, node), entry=0)
    # With no byte in reach, a command that is accepted ends at once in its engine's own fault.
    for memory in core.memories.values():
        memory.capacity = 0
    for operand, value in operands.items():
        core.request("set", {"operand": operand}, value)
    try:
        core.request(command.name, types | {"packed_type": types["w_type"]}, 0)
    except Trap as trap:
        return trap.cause if trap.unit is Unit.SCALAR else Cause.NONE
    except HazardError:
        pass  # it was accepted, and found its memory unwritten
    return Cause.NONE


def _edges(bench: Bench, command: Command, operand: Operand) -> list[int]:
    """Values of the operand on each side of the limits that the command sets for it."""
    chip, size, rows = bench.chip, bench.chip.size, bench.chip.bank_rows
    anything = bench.random.getrandbits(32)
    if command.queue is Queue.SPARSE:  # which the SparseCores check for themselves
        return [anything] * (operand is Operand.SRC)
    if operand is Operand.DST_HI and command.queue is Queue.SEND:
        core, inbox, named = (1 << REMOTE_FIELDS[x][0] for x in ("core", "inbox", "chip"))
        chips = [_POD["pod_chips"] - 1, _POD["pod_chips"], *range(NEIGHBOUR - 1, NEIGHBOUR + 8)]
        others = [255, (chip.cores - 1) * core, chip.cores * core, 7 * inbox, 8 * inbox, 1 << 31]
        return [number * named for number in chips] + others
    if command.destinations:
        if operand in (Operand.SRC, Operand.DST):
            return [space.base + bench.random.randrange(999) for space in Space]
        if operand in (Operand.SRC_HI, Operand.DST_HI):
            return [255, 256]
        return [0, anything] if operand in (Operand.LENGTH, *COUNTS) else [anything]
    extents = {Operand.K: [0, (1 << K_BITS) - 1, (1 << K_BITS) + 1], Operand.BATCH: [0, 2, 3, 4]}
    extents |= {Operand.M: [0, rows, rows + 1, 2 * rows + 1], Operand.SPLIT: [anything]}
    extents |= {Operand.N: [0, chip.columns, chip.columns + 1], Operand.ACCUMULATE: [anything]}
    extents |= {Operand.ACC: [2 * rows - 1, 2 * rows], Operand.LENGTH: [0, 3, (1 << K_BITS) + 2]}
    if command.queue is Queue.VECTOR:
        most = 1 << EXTENT_BITS
        extents = {Operand.M: [0, most, most + 1], Operand.N: [0, most * size, most * size + 1]}
        extents |= {Operand.LANES: [1, size, size + 1], Operand.ROUTINE: [16, anything & -32]}
        return extents.get(operand, [anything])
    return extents.get(operand, [size // 2, size, 2 * size, anything & -chip.row_bytes])


def _varied_operands(bench: Bench, command: Command) -> dict[Operand, int]:
    """Legal ones, with strides, teams and the like."""
    chip, random = bench.chip, bench.random
    operands = _legal_operands(bench, command)
    if command.queue is Queue.SPARSE:
        return {operand: random.getrandbits(32) for operand in command.operands}
    for operand in (x for x in command.operands if "STRIDE" in x.name and not x.is_extended):
        operands[operand] = random.choice([-9, -1, 1, 2, 5]) * chip.row_bytes % (1 << 32)
    if Operand.BATCH in command.operands and chip.mxu_ports > 1:
        batch = random.choice([1, 1, chip.mxu_ports])
        operands |= {Operand.BATCH: batch, Operand.SPLIT: random.randrange(2)}
        operands[Operand.N] = random.choice([1, chip.columns // 2, chip.columns // batch])
    return {x: value for x, value in operands.items() if x in command.operands}


async def _issue(
    bench: Bench, command: Command, operands: dict[Operand, int], types: dict[str, int]
) -> Cause:
    """Checks that it is refused if the model refuses it, and else reaches its engines decoded."""
    await bench.reset()
    cause, pc = _refusal(bench, command, operands, types), 4 * bench.random.randrange(1, 1024)
    if bench.chip.links:
        bench.drive(pod=_POD)
    queues = [queue for queue in command.queues if queue in bench.chip.queues]
    engines = {queue: StreamMonitor(bench, f"{queue.name.lower()}_commands") for queue in queues}
    StreamDriver(bench, "dispatch_requests", _requests(command, operands, **types, pc=pc))
    await bench.cycles()
    await bench.until(lambda: all(x.items for x in engines.values()) or bench.get("fault"), 500)
    await bench.cycles(6 * bool(cause))
    expected = {"cause": cause, "unit": Unit.SCALAR * bool(cause), "pc": pc * bool(cause)}
    assert bench.read("fault") == expected, f"{command.name} {operands} {types}"
    if cause:
        assert not any(engine.items for engine in engines.values())
        return cause
    for queue, fields in decoded(bench.chip, command, operands, types, pc).items():
        (got,), want = (
            engines[queue].items,
            bench.as_read(f"{queue.name.lower()}_commands_payload", fields),
        )
        for name in fields:
            assert got[name] == want[name], f"{name} is {got[name]} for {command.name} {operands}"
    return cause


@cocotb.test()
async def each_operand_is_checked_and_decoded(dut: Any) -> None:
    bench, causes = Bench(dut), set[Cause]()
    chip, choose = bench.chip, bench.random.choice
    for command in commands_of(chip):
        for operand in (x for x in command.operands if chip.mxu_ports > 1 or not x.is_extended):
            for value in _edges(bench, command, operand):
                code = choose(list(PACKED_BY_CODE)) if command.packed else choose(chip.dtypes).code
                operands = _varied_operands(bench, command) | {operand: value}
                causes.add(await _issue(bench, command, operands, {"a_type": code, "w_type": code}))
    assert len(causes) == 4


@cocotb.test()
async def a_matmul_needs_types_that_go_together(dut: Any) -> None:
    bench = Bench(dut)
    for a, w in product(DTYPE_BY_CODE, repeat=2):
        command = COMMANDS[bench.random.choice(["matmul", "matmul.t"])]
        await _issue(bench, command, _varied_operands(bench, command), {"a_type": a, "w_type": w})


@scenario
async def the_most_urgent_refusal_is_the_models(bench: Bench) -> None:
    chip, random = bench.chip, bench.random
    for _ in range(25):
        command = random.choice(_COMMANDS)
        operands = _varied_operands(bench, command)
        known = [o for o in command.operands if chip.mxu_ports > 1 or not o.is_extended]
        operands |= {x: random.choice(_edges(bench, command, x)) for x in random.sample(known, 3)}
        codes = [random.choice(list(DTYPE_BY_CODE))] * 2 + [random.choice(list(DTYPE_BY_CODE))]
        types = {"a_type": codes[0], "w_type": random.choice(codes)}
        if command.packed:
            types = {"w_type": random.choice(list(PACKED_BY_CODE))}
        await _issue(bench, command, operands, types)


@cocotb.test()
async def a_full_queue_holds_the_scalar_unit_up(dut: Any) -> None:
    """Each is filled twice, as a reset takes the first commands."""
    bench, count = Bench(dut), QUEUE_ENTRIES + 4
    code = bench.chip.dtypes[0].code
    commands = {x.queue: x for x in commands_of(bench.chip)[::-1] if x.operands}
    for command, is_reset in product(commands.values(), (True, False)):
        await bench.reset()
        tickets = _tickets(bench)
        if bench.chip.links:
            bench.drive(pod=_POD)
        engines = [StreamMonitor(bench, f"{x.name.lower()}_commands") for x in command.queues]
        driver, operands = StreamDriver(bench, "dispatch_requests"), _legal_operands(bench, command)
        operands = {x: value for x, value in operands.items() if x in command.operands}
        for number in range(count):
            driver.queue += _requests(command, operands, a_type=code, w_type=code, pc=4 * number)
        for engine in engines:
            engine.paused = True
        await bench.cycles(len(driver.queue) + 2 * count)
        assert not driver.idle, f"the {command.queue.name} queue took more than it holds"
        if is_reset:
            continue
        for engine in engines:
            engine.paused = False
        await bench.until(lambda engines=engines: all(len(x.items) == count for x in engines), 500)
        for engine in engines:
            assert [x.get("copy", x)["pc"] for x in engine.items] == list(range(0, 4 * count, 4))
        assert tickets == list(range(1, count + 1))


@scenario
async def a_wait_for_the_future_is_a_fault(bench: Bench) -> None:
    action = bench.random.choice([Action.WAIT, Action.SYNC])
    StreamDriver(bench, "dispatch_requests", [{"action": action, "value": 1, "pc": 12}])
    await bench.cycles()
    await bench.until(lambda: bench.get("fault"))
    assert bench.read("fault") == {"cause": Cause.BAD_WAIT, "unit": Unit.SCALAR, "pc": 12}


@scenario
async def only_semaphores_that_exist_can_be_waited_for(bench: Bench) -> None:
    chip = bench.chip
    known = {*chip.queues, *range(INBOX_SEMAPHORES, INBOX_SEMAPHORES + INBOXES * bool(chip.links))}
    known |= set(range(CORE_SEMAPHORES, CORE_SEMAPHORES + chip.cores * (chip.cores > 1)))
    for semaphore in range(32):
        request = {"action": Action.SYNC, "semaphore": semaphore}
        driver = StreamDriver(bench, "dispatch_requests", [request])
        await bench.until(lambda driver=driver: not driver.queue)
        await bench.cycles(12)
        expected = Cause.NONE if semaphore in known else Cause.BAD_WAIT
        assert bench.read("fault")["cause"] == expected, semaphore
        await bench.reset()


@scenario
async def a_signal_follows_its_waits(bench: Bench) -> None:
    """With one core there is nobody to signal, and the instruction is illegal."""
    load, signal = COMMANDS["load"], COMMANDS["signal"]
    engine, released = _Engine(bench, Queue.LOAD), bench.pulses("dispatch_released")
    driver = StreamDriver(bench, "dispatch_requests")
    if bench.chip.cores == 1:
        driver.queue += _requests(signal, {})
        await bench.cycles()
        await bench.until(lambda: bench.get("fault"))
        assert bench.read("fault")["cause"] == Cause.ILLEGAL_INSTRUCTION
        return

    last = bench.chip.cores - 1
    wait = {"action": Action.WAIT, "value": 1}
    driver.queue.append(wait | {"queue": Queue.LOAD, "semaphore": CORE_SEMAPHORES + last})
    driver.queue += _requests(load, _legal_operands(bench, load))
    driver.queue.append(wait | {"queue": Queue.SIGNAL, "semaphore": Queue.LOAD})
    driver.queue += [*_requests(signal, {}), {"action": Action.FINISH}]
    signalled = bench.pulses("signalled")
    bench.drive(signals=[5] * last + [0])
    await bench.until(lambda: not driver.queue)
    await bench.cycles(20)
    assert not engine.commands.items, "the load did not wait for the other core"
    bench.drive(signals=[5] * last + [1])
    await bench.until(lambda: released)
    assert engine.finished[0] < signalled[0] < released[0] and bench.get("signalled") == 1


@scenario
async def a_send_waits_for_an_inbox(bench: Bench) -> None:
    if not bench.chip.links:
        assert not hasattr(bench.dut, "send_commands_valid")
        return
    engine, inbox = _Engine(bench, Queue.SEND), bench.random.randrange(INBOXES)
    wait = {"action": Action.WAIT, "queue": Queue.SEND, "semaphore": INBOX_SEMAPHORES + inbox}
    requests = [wait | {"value": 3}, *_requests(COMMANDS["notify"], {})]
    driver = StreamDriver(bench, "dispatch_requests", requests)
    bench.drive(pod={"pod_chips": 1}, inboxes=[2 if n == inbox else 9 for n in range(INBOXES)])
    stalls = []
    bench.agents.append(lambda: stalls.append(bench.read("events")[Queue.SEND.slot]["stall"]))
    await bench.until(lambda: driver.idle)
    await bench.cycles(20)
    assert not engine.commands.items
    bench.drive(inboxes=[3 * (n == inbox) for n in range(INBOXES)])
    await bench.until(lambda: engine.finished, limit=300)
    assert set(stalls) == {Stall.NONE, Stall.SEMAPHORE}
