"""Packs a routine's operations into bundles, and gives their results registers."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from tpugen.arch.vector import ALUS, REGISTERS_PER_ALU, Alu, Bundle, Cross, Op, Source, Transfer
from tpugen.kernels.errors import RegisterError


class Part(IntEnum):
    BEFORE = 0
    LOOP = 1
    AFTER = 2


@dataclass(frozen=True)
class Immediate:
    bits: int


@dataclass(eq=False)
class AluSlot:
    """One ALU slot. One that ``updates`` another writes that one's register, in live lanes only."""

    op: Op
    operands: tuple["Operand", ...]
    part: Part
    cross: tuple[Cross, int] | None = None
    updates: "AluSlot | None" = None
    first_alu: bool = False  # even if the other could do it
    index: int = 0  # in its part
    alu: int = 0


Operand = AluSlot | Transfer | Immediate | Source


@dataclass
class _Slots:
    alus: dict[int, AluSlot] = field(default_factory=dict[int, AluSlot])
    store: tuple[Transfer, int] | None = None

    def leaves(self, kind: type, extra: tuple[Operand, ...] = ()) -> list:
        operands = [x for operation in self.alus.values() for x in operation.operands]
        return list(dict.fromkeys(x for x in (*operands, *extra) if isinstance(x, kind)))

    def third(self) -> Operand | None:
        return next((o.operands[2] for o in self.alus.values() if o.operands[2:]), None)


class Routine(NamedTuple):
    """``looped`` of its bundles are in its loop."""

    bundles: list[Bundle]
    looped: int


class Scheduler:
    """Collects a routine's operations and stores, and then packs them.

    The further that operations move ahead, the longer their results hold registers. ``reach`` is
    the most bundles by which one may overtake the others.
    """

    def __init__(self, reach: int | None = None) -> None:
        self._reach = reach
        self._operations: list[AluSlot] = []
        self._stores: list[tuple[Operand, Transfer, Part]] = []

    def add(self, operation: AluSlot) -> AluSlot:
        operands = operation.operands
        if any(sum(isinstance(x, kind) for x in operands) > 2 for kind in (Transfer, Immediate)):
            # A bundle has two loads and two immediates, so a third comes by way of a register.
            operation.operands = (*operands[:2], self.add(move(operands[2], operation.part)))
        self._operations.append(operation)
        return operation

    def store(self, x: Operand, transfer: Transfer, part: Part) -> None:
        self._stores.append((x, transfer, part))

    def routine(self) -> Routine:
        """In the order given, or if that is longer, with the longest chains first."""
        heights: dict[Operand, int] = defaultdict(int)
        for operation in reversed(self._operations):
            for x in operation.operands:
                heights[x] = max(heights[x], heights[operation] + 1)
        routines = []
        for order in (self._operations, sorted(self._operations, key=lambda x: -heights[x])):
            with suppress(RegisterError):
                routines.append(_Packer(self._reach).pack(order, self._stores))
        if not routines:
            raise _too_many_registers()
        return min(routines, key=lambda x: (x.looped, len(x.bundles)))


def move(x: Operand, part: Part, *, first_alu: bool = False) -> AluSlot:
    return AluSlot(Op.OR, (x, Source.ZERO), part, first_alu=first_alu)


def _too_many_registers() -> RegisterError:
    return RegisterError("a formula needs too many vector registers; keep() a part of it")


class _Packer:
    """Each operation goes into the first bundle after its operands that has room for it."""

    def __init__(self, reach: int | None) -> None:
        self._reach = reach
        self._parts: dict[Part, list[_Slots]] = {part: [] for part in Part}

    def pack(
        self, operations: Iterable[AluSlot], stores: Iterable[tuple[Operand, Transfer, Part]]
    ) -> Routine:
        for operation in operations:
            self._place(operation)
        for store in stores:
            self._store(*store)
        flat = [slots for part in Part for slots in self._parts[part]]
        first = len(self._parts[Part.BEFORE])
        loop = range(first, first + len(self._parts[Part.LOOP]))
        registers = _allocate(flat, loop)
        bundles = [_encode(slots, registers) for slots in flat]
        if loop:
            bundles[loop[0]] = replace(bundles[loop[0]], starts_loop=1)
            bundles[loop[-1]] = replace(bundles[loop[-1]], ends_loop=1)
        return Routine([*bundles[:-1], replace(bundles[-1], ends_routine=1)], len(loop))

    def _place(self, operation: AluSlot, earliest: int = 0) -> None:
        for x in operation.operands:
            if isinstance(x, AluSlot) and x.part is operation.part:
                earliest = max(earliest, x.index + 1)
        bundles = self._parts[operation.part]
        # What either ALU can do goes to the second first, as more is left to the first alone.
        alus = (0,) if operation.cross or operation.first_alu else operation.op.alus[::-1]
        index = earliest if self._reach is None else max(earliest, len(bundles) - self._reach)
        while True:
            bundles += [_Slots() for _ in range(index + 1 - len(bundles))]
            slots, free = bundles[index], [alu for alu in alus if alu not in bundles[index].alus]
            roomy = free and all(
                len(slots.leaves(k, operation.operands)) <= 2 for k in (Transfer, Immediate)
            )
            if roomy and not (operation.operands[2:] and slots.third() is not None):
                operation.index, operation.alu = index, free[0]
                slots.alus[free[0]] = operation
                return
            index += 1

    def _store(self, x: Operand, transfer: Transfer, part: Part) -> None:
        """A store stays behind the loads of its base, whose bytes it replaces."""
        bundles = self._parts[part]
        taken = [
            index + (slots.store is not None)
            for index, slots in enumerate(bundles)
            if slots.store or any(load.base == transfer.base for load in slots.leaves(Transfer))
        ]
        earliest = max(taken, default=0)
        if not (isinstance(x, AluSlot) and x.part is part and x.index >= earliest):
            self._place(x := move(x, part), earliest)
        bundles[x.index].store = transfer, x.alu


def _allocate(flat: list[_Slots], loop: range) -> dict[AluSlot, int]:
    last_use: dict[AluSlot, int] = {}
    for time, slots in enumerate(flat):
        for x in slots.leaves(AluSlot):
            x = x.updates or x
            needed_again = time in loop and x.part is Part.BEFORE
            last_use[x] = loop.stop if needed_again else time

    registers: dict[AluSlot, int] = {}
    held_until = [0] * (ALUS * REGISTERS_PER_ALU)
    for time, slots in enumerate(flat):
        for alu, operation in slots.alus.items():
            if operation.updates:
                registers[operation] = registers[operation.updates]
            elif operation in last_use:
                own = range(alu * REGISTERS_PER_ALU, (alu + 1) * REGISTERS_PER_ALU)
                if not (free := [number for number in own if held_until[number] <= time]):
                    raise _too_many_registers()
                registers[operation], held_until[free[0]] = free[0], last_use[operation]
    return registers


def _encode(slots: _Slots, registers: dict[AluSlot, int]) -> Bundle:
    loads, immediates = slots.leaves(Transfer), slots.leaves(Immediate)

    def source(x: Operand | None) -> int:
        match x:
            case AluSlot():
                return registers[x]
            case Transfer():
                return Source.LOAD0 + loads.index(x)
            case Immediate():
                return Source.IMMEDIATE0 + immediates.index(x)
        return x or Source.ZERO

    fields: dict = {"c": source(slots.third())}
    fields |= {f"load{n}": load for n, load in enumerate(loads)}
    fields |= {f"immediate{n}": immediate.bits for n, immediate in enumerate(immediates)}
    for alu, operation in slots.alus.items():
        a, b, *_ = (*map(source, operation.operands), Source.ZERO)
        number = registers.get(operation, 0) % REGISTERS_PER_ALU
        fields[f"alu{alu}"] = Alu(
            operation.op, a, b, operation in registers, number, bool(operation.updates)
        )
        if operation.cross:
            fields["cross"], fields["amount"] = operation.cross
    if slots.store:
        fields["store"], fields["stored_alu"] = slots.store
    return Bundle(**fields)
