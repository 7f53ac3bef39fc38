"""32-bit values that are known only when a kernel runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import wraps
from math import gcd
from numbers import Integral, Real
from typing import Any, Literal, TypeVar, cast

from tpugen.arch.errors import InputError


class Operator(StrEnum):
    """Each has the name of its instruction."""

    ADD = auto()
    SUB = auto()
    MUL = auto()
    MULHU = auto()
    DIV = auto()
    REM = auto()
    SLT = auto()
    SLTU = auto()
    SLL = auto()
    SRL = auto()
    SRA = auto()
    AND = auto()
    OR = auto()
    XOR = auto()


class Relation(StrEnum):
    LT = auto()
    GE = auto()
    EQ = auto()
    NE = auto()


_Method = TypeVar("_Method", bound=Callable[..., Any])


def _of_integers(operator: _Method) -> _Method:
    """Refuses a float, and leaves any other kind of operand, such as a block, to answer itself."""

    @wraps(operator)
    def checked(self: "Expression", other: Any) -> Any:
        if isinstance(other, Expression | Integral):
            return operator(self, other if isinstance(other, Expression) else int(other))
        if isinstance(other, Real):
            raise InputError(f"the scalar unit has only integers, and cannot compute with {other}")
        return NotImplemented

    return cast(_Method, checked)


def _log2(divisor: "Value") -> int:
    if isinstance(divisor, Expression) or divisor < 1 or divisor.bit_count() != 1:
        raise InputError("the scalar unit divides only by a constant power of two")
    return divisor.bit_length() - 1


class Expression:
    """Combines with others and with integers. Sums wrap; comparisons and ``>>`` are signed.

    An expression is computed where it is used, from the values that its variables have there.
    """

    @_of_integers
    def __add__(self, other: "Value") -> "Expression":
        if isinstance(other, int):  # constants gather in one place, where an immediate holds them
            base, constant = split_offset(self)
            total = constant + other
            return Operation(Operator.ADD, base, total) if total else base
        (left, a), (right, b) = split_offset(self), split_offset(other)
        return Operation(Operator.ADD, left, right) + (a + b)

    @_of_integers
    def __sub__(self, other: "Value") -> "Expression":
        return self + -other if isinstance(other, int) else Operation(Operator.SUB, self, other)

    @_of_integers
    def __rsub__(self, other: int) -> "Expression":
        return Operation(Operator.SUB, other, self)

    @_of_integers
    def __mul__(self, other: "Value") -> "Expression":
        if isinstance(other, int) and other > 0 and other.bit_count() == 1:
            return self << other.bit_length() - 1
        return Operation(Operator.MUL, self, other)

    @_of_integers
    def __lshift__(self, other: "Value") -> "Expression":
        return (
            self if isinstance(other, int) and other == 0 else Operation(Operator.SLL, self, other)
        )

    @_of_integers
    def __rshift__(self, other: "Value") -> "Expression":
        return Operation(Operator.SRA, self, other)

    @_of_integers
    def __and__(self, other: "Value") -> "Expression":
        return Operation(Operator.AND, self, other)

    @_of_integers
    def __or__(self, other: "Value") -> "Expression":
        return Operation(Operator.OR, self, other)

    @_of_integers
    def __xor__(self, other: "Value") -> "Expression":
        return Operation(Operator.XOR, self, other)

    @_of_integers
    def __floordiv__(self, other: int) -> "Expression":
        return self >> _log2(other)

    @_of_integers
    def __mod__(self, other: int) -> "Expression":
        return self & (1 << _log2(other)) - 1

    def __neg__(self) -> "Expression":
        return 0 - self

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    @_of_integers
    def __lt__(self, other: "Value") -> "Comparison":
        return Comparison(Relation.LT, self, other)

    @_of_integers
    def __ge__(self, other: "Value") -> "Comparison":
        return Comparison(Relation.GE, self, other)

    @_of_integers
    def __gt__(self, other: "Value") -> "Comparison":
        return Comparison(Relation.LT, other, self)

    @_of_integers
    def __le__(self, other: "Value") -> "Comparison":
        return Comparison(Relation.GE, other, self)

    @_of_integers
    def __eq__(self, other: "Value") -> "Comparison":  # pyright: ignore[reportIncompatibleMethodOverride]
        return Comparison(Relation.EQ, self, other)

    @_of_integers
    def __ne__(self, other: "Value") -> "Comparison":  # pyright: ignore[reportIncompatibleMethodOverride]
        return Comparison(Relation.NE, self, other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise InputError(
            "this value is known only on the chip; test it with `with kernel.when(...)`"
        )


Value = Expression | int


@dataclass(eq=False)
class Variable(Expression):
    """A scalar register. It is ``alive`` until tracing leaves the block that made it."""

    alive: bool = True


@dataclass(frozen=True, eq=False)
class Word(Expression):
    """What SMEM holds at ``address``."""

    address: Value


@dataclass(frozen=True, eq=False)
class Identity(Expression):
    """This core's number in its chip, or this chip's in its pod."""

    of: Literal["core", "chip"]


@dataclass(frozen=True, eq=False)
class Operation(Expression):
    operator: Operator
    left: Value
    right: Value


@dataclass(frozen=True, eq=False)
class Comparison:
    """A condition. It compares signed values."""

    relation: Relation
    left: Value
    right: Value

    __bool__ = Expression.__bool__


def divide(value: Value, divisor: int) -> Value:
    """``value // divisor`` in a few cycles, for any divisor and a ``value`` from 0 to 2^16."""
    if not isinstance(value, Expression) or divisor.bit_count() == 1:
        return value // divisor if divisor > 1 else value
    return Operation(Operator.MULHU, value, (1 << 32) // divisor + 1)


def remainder(value: Value, divisor: int) -> Value:
    """``value % divisor``, likewise. It may compute ``value`` twice."""
    if not isinstance(value, Expression) or divisor.bit_count() == 1:
        return value % divisor
    return value - divide(value, divisor) * divisor


def variables_of(value: Value) -> Iterator[Variable]:
    match value:
        case Variable():
            yield value
        case Operation(_, left, right):
            yield from (*variables_of(left), *variables_of(right))
        case Word(address):
            yield from variables_of(address)


def reads_memory(value: Value) -> bool:
    if isinstance(value, Operation):
        return reads_memory(value.left) or reads_memory(value.right)
    return isinstance(value, Word)


def split_offset(value: Expression) -> tuple[Expression, int]:
    """``value`` as an expression plus a constant."""
    match value:
        case Operation(Operator.ADD, Expression() as base, int() as constant):
            return base, constant
    return value, 0


def address_words(address: Value) -> tuple[Value, int]:
    """The low word and the high one. What is computed must not carry from one into the other."""
    constant = split_offset(address)[1] if isinstance(address, Expression) else address
    high = max(constant >> 32, 0)
    return address - (high << 32) if high else address, high


def known_remainder(value: Value, modulus: int) -> int | None:
    """``value % modulus``, a power of two, if that is the same whatever the variables hold."""
    if not isinstance(value, Expression):
        return value % modulus
    if not isinstance(value, Operation):
        return None
    left, right = (known_remainder(x, modulus) for x in (value.left, value.right))
    if isinstance(value.right, int) and value.operator in (Operator.SLL, Operator.MUL):
        factor = 1 << value.right if value.operator is Operator.SLL else value.right
        rest = modulus // gcd(factor, modulus)
        part = 0 if rest == 1 else known_remainder(value.left, rest)
        return None if part is None else part * factor % modulus
    if value.operator is Operator.MUL and 0 in (left, right):
        return 0
    return (
        (left + right) % modulus
        if value.operator is Operator.ADD and left is not None and right is not None
        else None
    )
