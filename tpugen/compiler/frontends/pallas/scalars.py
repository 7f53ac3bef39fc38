"""Integers and bools on the scalar unit. A bool is 0 or 1, and nothing here takes a branch."""

import operator
from collections.abc import Callable

from tpugen.arch.units import to_signed
from tpugen.kernels.ir.expressions import Expression, Operation, Operator, Value, Word

_FOLDED: dict[Operator, Callable[[int, int], int]] = {
    Operator.SLT: operator.lt,
    Operator.SLTU: lambda a, b: a % (1 << 32) < b % (1 << 32),
    Operator.SLL: lambda a, b: a << (b & 31),
    Operator.SRA: lambda a, b: a >> (b & 31),
    Operator.SRL: lambda a, b: a % (1 << 32) >> (b & 31),
    Operator.DIV: lambda a, b: int(a / b) if b else -1,
    Operator.REM: lambda a, b: a - int(a / b) * b if b else a,
}


def _operate(name: Operator, a: Value, b: Value) -> Value:
    if isinstance(a, Expression) or isinstance(b, Expression):
        return Operation(name, a, b)
    return int(_FOLDED[name](a, b))


def less(a: Value, b: Value) -> Value:
    return _operate(Operator.SLT, a, b)


def differ(a: Value, b: Value) -> Value:
    return _operate(Operator.SLTU, 0, a if is_number(b, 0) else a ^ b)


def is_number(x: Value, number: int) -> bool:
    return isinstance(x, int) and x == number


def times(a: Value, b: Value) -> Value:
    return 0 if is_number(a, 0) or is_number(b, 0) else a * b


def select(which: Value, *cases: Value) -> Value:
    if isinstance(which, int):
        return cases[which]
    if len(cases) == 2:
        return times(cases[1] - cases[0], which) + cases[0]
    return sum(times(x, differ(which, n) ^ 1) for n, x in enumerate(cases))


def least(a: Value, b: Value) -> Value:
    return select(less(a, b), b, a)


def most(a: Value, b: Value) -> Value:
    return select(less(a, b), a, b)


def _shifted(name: Operator, a: Value, b: Value) -> Value:
    """Past 31, XLA shifts everything out."""
    within = _operate(Operator.SLTU, b, 32)
    if name is Operator.SRA:
        return _operate(name, a, select(within, 31, b))
    return select(within, 0, _operate(name, a, b & 31))


OPERATIONS: dict[str, Callable[..., Value]] = {
    **{x: getattr(operator, x) for x in ("add", "sub", "neg", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "mul": times,
    "div": lambda a, b: a if is_number(b, 1) else _operate(Operator.DIV, a, b),
    "rem": lambda a, b: _operate(Operator.REM, a, b),
    "shift_left": lambda a, b: _shifted(Operator.SLL, a, b),
    "shift_right_arithmetic": lambda a, b: _shifted(Operator.SRA, a, b),
    "shift_right_logical": lambda a, b: _shifted(Operator.SRL, a, b),
    "lt": less,
    "gt": lambda a, b: less(b, a),
    "le": lambda a, b: less(b, a) ^ 1,
    "ge": lambda a, b: less(a, b) ^ 1,
    "ne": differ,
    "eq": lambda a, b: differ(a, b) ^ 1,
    "min": least,
    "max": most,
    "abs": lambda a: most(a, -a),
    "sign": lambda a: less(0, a) - less(a, 0),
    "clamp": lambda low, x, high: least(most(x, low), high),
    "select_n": select,
    "not": lambda a: a ^ -1,
}


def narrowed(x: Value, dtype: str) -> Value:
    """The low bits of ``x``, as that type has them."""
    if dtype == "int8":
        return _operate(Operator.SRA, _operate(Operator.SLL, x, 24), 24)
    x = x & 0xFF if dtype == "uint8" else x
    return x if isinstance(x, Expression) else to_signed(x, 32)


def length(x: Value) -> int:
    """About how many instructions it takes."""
    if isinstance(x, Operation):
        return 1 + length(x.left) + length(x.right)
    return 1 + length(x.address) if isinstance(x, Word) else 0
