"""Packs a routine's operations into bundles, and gives their results registers."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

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
class Operation:
    """One ALU slot. One that ``updates`` another writes that one's register, in live lanes only."""

    op: Op
    operands: tuple["Operand", ...]
    part: Part
    cross: tuple[Cross, int] | None = None
    updates: "Operation | None" = None
    index: int = 0  # in its part
    alu: int = 0


Operand = Operation | Transfer | Immediate | Source


@dataclass
class _Slots:
    alus: dict[int, Operation] = field(default_factory=dict[int, Operation])
    store: tuple[Transfer, int] | None = None

    def leaves(self, kind: type, extra: tuple[Operand, ...] = ()) -> list:
        operands = [x for operation in self.alus.values() for x in operation.operands]
        return list(dict.fromkeys(x for x in (*operands, *extra) if isinstance(x, kind)))

    def third(self) -> Operand | None:
        return next((o.operands[2] for o in self.alus.values() if o.operands[2:]), None)


class Scheduler:
    """Each operation goes into the first bundle after its operands that has room for it.

    The further that operations move ahead, the longer their results hold registers. ``reach`` is
    the most bundles by which one may overtake the others.
    """

    def __init__(self, reach: int | None = None) -> None:
        self._reach = reach
        self._parts: dict[Part, list[_Slots]] = {part: [] for part in Part}

    def add(
        self, operation: Operation, *, earliest: int = 0, alus: tuple[int, ...] = ()
    ) -> Operation:
        operands = operation.operands
        if any(sum(isinstance(x, kind) for x in operands) > 2 for kind in (Transfer, Immediate)):
            # A bundle has two loads and two immediates, so a third comes by way of a register.
            operation.operands = (*operands[:2], self.move(operands[2], operation.part))
        for x in operation.operands:
            if isinstance(x, Operation) and x.part is operation.part:
                earliest = max(earliest, x.index + 1)
        bundles = self._parts[operation.part]
        # What either ALU can do goes to the second first, as more is left to the first alone.
        alus = alus or ((0,) if operation.cross else operation.op.alus[::-1])
        index = earliest if self._reach is None else max(earliest, len(bundles) - self._reach)
        while True:
            bundles += [_Slots() for _ in range(index + 1 - len(bundles))]
            slots, free = bundles[index], [alu for alu in alus if alu not in bundles[index].alus]
            roomy = all(
                len(slots.leaves(k, operation.operands)) <= 2 for k in (Transfer, Immediate)
            )
            if free and roomy and not (operation.operands[2:] and slots.third() is not None):
                operation.index, operation.alu = index, free[0]
                slots.alus[free[0]] = operation
                return operation
            index += 1

    def move(
        self, x: Operand, part: Part, *, earliest: int = 0, alus: tuple[int, ...] = ()
    ) -> Operation:
        return self.add(Operation(Op.OR, (x, Source.ZERO), part), earliest=earliest, alus=alus)

    def store(self, x: Operand, transfer: Transfer, part: Part) -> None:
        """Call it last: a store stays behind the loads of its base, whose bytes it replaces."""
        bundles = self._parts[part]
        taken = [
            index + (slots.store is not None)
            for index, slots in enumerate(bundles)
            if slots.store or any(load.base == transfer.base for load in slots.leaves(Transfer))
        ]
        earliest = max(taken, default=0)
        if not (isinstance(x, Operation) and x.part is part and x.index >= earliest):
            x = self.move(x, part, earliest=earliest)
        bundles[x.index].store = transfer, x.alu

    def bundles(self) -> list[Bundle]:
        flat = [slots for part in Part for slots in self._parts[part]]
        first = len(self._parts[Part.BEFORE])
        loop = range(first, first + len(self._parts[Part.LOOP]))
        registers = _allocate(flat, loop)
        routine = [_encode(slots, registers) for slots in flat]
        if loop:
            routine[loop[0]] = replace(routine[loop[0]], starts_loop=1)
            routine[loop[-1]] = replace(routine[loop[-1]], ends_loop=1)
        return [*routine[:-1], replace(routine[-1], ends_routine=1)]


def _allocate(flat: list[_Slots], loop: range) -> dict[Operation, int]:
    last_use: dict[Operation, int] = {}
    for time, slots in enumerate(flat):
        for x in slots.leaves(Operation):
            x = x.updates or x
            needed_again = time in loop and x.part is Part.BEFORE
            last_use[x] = loop.stop if needed_again else time

    registers: dict[Operation, int] = {}
    held_until = [0] * (ALUS * REGISTERS_PER_ALU)
    for time, slots in enumerate(flat):
        for alu, operation in slots.alus.items():
            if operation.updates:
                registers[operation] = registers[operation.updates]
            elif operation in last_use:
                own = range(alu * REGISTERS_PER_ALU, (alu + 1) * REGISTERS_PER_ALU)
                if not (free := [number for number in own if held_until[number] <= time]):
                    raise RegisterError(
                        "a formula needs too many vector registers; keep() a part of it"
                    )
                registers[operation], held_until[free[0]] = free[0], last_use[operation]
    return registers


def _encode(slots: _Slots, registers: dict[Operation, int]) -> Bundle:
    loads, immediates = slots.leaves(Transfer), slots.leaves(Immediate)

    def source(x: Operand | None) -> int:
        match x:
            case Operation():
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
