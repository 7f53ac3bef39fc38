"""The whole chip, behind the same registers as the RTL."""

import weakref
from collections.abc import Sequence

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import Chip
from tpugen.arch.errors import HazardError, InputError
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.registers import (
    COUNTERS,
    REGISTERS,
    TILE_COUNTERS,
    counter_address,
    identity_of,
    registers_of,
)
from tpugen.models.core import Core, Shared
from tpugen.models.ici import Node
from tpugen.models.memory import Hbm, Race
from tpugen.models.ordering import Blocked
from tpugen.models.sparsecore import SparseCores
from tpugen.models.trap import Trap


class ChipModel:
    """Runs the same binary as the RTL, and has no cycles.

    A race, or a read of memory that nothing wrote, raises :class:`HazardError` from :meth:`run`
    and ends the program. A wait for another core holds the whole core. The watchdog catches only a
    jump to itself, and cores that all wait for each other. ``base`` is HBM's address on the bus.
    """

    def __init__(self, chip: Chip, base: int = 0) -> None:
        self._chip, self._base = chip, base
        self.hbm = Hbm(chip.hbm)
        self.cores: list[Core] = []
        self._sparse: SparseCores | None = None
        registers = registers_of(chip).values()
        self._words = {
            r.address + 4 * word: (r, word) for r in registers for word in range(r.words)
        }
        self._registers = {register.name: register.reset for register in registers}
        self._registers |= identity_of(chip)
        # With no circle of references, its memories go as soon as it does.
        weakly = weakref.proxy(self)
        self.node = Node(self._registers, lambda trap, core: weakly._stop_from_afar(trap, core))
        self._unbooted: list[Core] = []
        self._busy = self._done = False

    @property
    def instructions(self) -> int:
        return sum(core.counters["instructions"] for core in self.cores)

    @property
    def faulted(self) -> bool:
        return bool(self._registers["fault"])

    def give_up(self, cause: Cause = Cause.WATCHDOG) -> None:
        """Stops the program, which is still running, as the controller would."""
        self._stop(Trap(cause, Unit.CONTROL), next(c for c in self.cores if not c.scalar.finished))

    def write_hbm(self, offset: int, data: bytes) -> None:
        self.hbm.bytes[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
        self.hbm.written[offset : offset + len(data)] = True

    def read_hbm(self, offset: int, count: int) -> bytes:
        written = self.hbm.written[offset : offset + count]
        if not written.all():
            address = Space.HBM.base + offset + int(np.argmin(written))
            raise HazardError(f"the host reads HBM at {address:#x}, which nothing has written")
        return self.hbm.bytes[offset : offset + count].tobytes()

    def read_register(self, address: int) -> int:
        self._registers["status"] = REGISTERS["status"].pack(busy=self._busy, done=self._done)
        if sparse := self._sparse:
            tile = sparse.tiles[self._registers["tile"] % len(sparse.tiles)]
            self._registers |= {f"tile_{name}": tile[name] for name in TILE_COUNTERS}
            self._registers |= sparse.counters
        if address in self._words:
            register, word = self._words[address]
            return (self._registers[register.name] >> 32 * word) % (1 << 32)
        for core in range(self._chip.cores):
            for name in COUNTERS:
                if (byte := address - counter_address(name, core)) in (0, 4):
                    count = self.cores[core].counters[name] if self.cores else 0
                    return (count >> 8 * byte) % (1 << 32)
        raise InputError(f"there is no register at {address:#x}")

    def write_register(self, address: int, value: int) -> None:
        register, word = self._words.get(address, (REGISTERS["magic"], 0))
        if register.access == "rw" and not self._busy:
            kept = self._registers[register.name] & ~(0xFFFF_FFFF << 32 * word)
            self._registers[register.name] = (kept | value << 32 * word) & ~register.zeros
        elif register.name == "control":
            self._control(**register.unpack(value))
        elif register.name == "route":
            if (route := register.unpack(value))["write"]:
                self.node.routes[route["chip"]] = route["link"]
        else:
            raise InputError(f"the register at {address:#x} cannot be written now")

    def run(self, limit: int) -> bool:
        """Runs up to ``limit`` instructions on each core. Returns the interrupt."""
        budgets = dict.fromkeys(self.cores, limit)
        while self._busy and (running := [c for c in self.cores if not c.scalar.finished]):
            steps = [self._run_core(core, budgets[core]) for core in running]
            budgets |= {core: budgets[core] - n for core, n in zip(running, steps, strict=True)}
            if not any(steps):
                deadlocked = all(budgets[core] for core in running)
                if deadlocked and self._busy and self._registers["watchdog"]:
                    self.give_up()
                return self._done
        if self._busy:
            self._end()
            self._check_inboxes()
        return self._done

    def _check_inboxes(self) -> None:
        """A chip that has ended drops what comes, so it must have waited for every send."""
        for inbox in (inbox for core in self.cores for inbox in core.inboxes):
            awaited = max(core.clock.get(inbox.agent, 0) for core in self.cores)
            if awaited < inbox.count:
                raise HazardError(
                    f"the program ends after waiting for {awaited} of the {inbox.count} sends to "
                    f"{inbox.agent}, so the rest may be lost"
                )

    def _run_core(self, core: Core, limit: int) -> int:
        """Runs until the core ends, faults or waits for another. Returns the instructions run."""
        before = core.counters["instructions"]
        try:
            self._step(core, limit)
        except Blocked:
            pass
        except Trap as trap:
            self._stop(trap, core)
        except HazardError as error:
            self._busy = False
            where = f"core {core.index}, pc {core.scalar.pc:#x}"
            if self.node.number is not None:
                where = f"chip {self.node.number}, {where}"
            placed = HazardError(f"the instruction at {where} {error}")
            placed._pcs = core.scalar.pc, *self._rivals(error)
            raise placed from None
        return core.counters["instructions"] - before

    def _rivals(self, error: HazardError) -> Sequence[int]:
        """The instruction that it is in a race with, if this chip knows that."""
        ours = (None, self._registers.get("chip_id"))
        if not isinstance(error, Race) or error.agent.chip not in ours:
            return []
        issuers = self.cores[error.agent.core].issuers[error.agent.semaphore]
        return issuers[error.ticket - 1 : error.ticket]

    def _step(self, core: Core, limit: int) -> None:
        registers, scalar = self._registers, core.scalar
        if self._busy and core in self._unbooted:
            segments = {Space.IMEM: (registers["text_address"], registers["text_bytes"])}
            if registers["data_bytes"]:
                segments[Space.SMEM] = (registers["data_address"], registers["data_bytes"])
            core.boot(segments)
            self._unbooted.remove(core)
        for _ in range(limit):
            if scalar.finished or not self._busy:
                return
            before = scalar.pc, scalar.registers.copy()
            scalar.step()
            core.counters["instructions"] += 1
            if (scalar.pc, scalar.registers) == before and registers["watchdog"]:
                raise Trap(Cause.WATCHDOG, Unit.CONTROL)

    def _control(self, *, start: int, abort: int, acknowledge: int, unlink: int) -> None:
        """The model's links hold nothing, so there is nothing to ``unlink``."""
        self._done &= not acknowledge
        if start and not self._busy:
            window = self.hbm.window(self._registers["hbm_base"] - self._base)
            limit, entry = self._registers["hbm_limit"], self._registers["entry"]
            shared = Shared(self._chip, window, limit, self.node)
            self._sparse = shared.sparse
            self.cores = [
                Core(self._chip, index, shared, entry=entry) for index in range(self._chip.cores)
            ]
            self._unbooted, self.node.cores = list(self.cores), self.cores
            self._registers |= {"fault": 0, "fault_pc": 0, "fault_value": 0, "links_down": 0}
            self._busy, self._done = True, False
        elif abort and self._busy:
            self.give_up(Cause.HOST_ABORT)

    def _stop_from_afar(self, trap: Trap, core: int) -> None:
        """A fault that a send causes on its way, with no instruction here to blame."""
        if trap.cause is Cause.LINK_DOWN:
            self._registers["links_down"] |= 1 << trap.value
        if not self.faulted:
            self._stop(trap, self.cores[core])
            self._registers |= {"fault_pc": 0, "fault_value": 0}

    def _stop(self, trap: Trap, core: Core) -> None:
        fault = REGISTERS["fault"].pack(cause=trap.cause, unit=trap.unit, core=core.index)
        self._registers |= {
            "fault": fault,
            "fault_value": trap.value,
            "fault_pc": 0 if core in self._unbooted else core.scalar.pc,
        }
        self._end()

    def _end(self) -> None:
        self._busy, self._done, self.node.cores = False, True, []
