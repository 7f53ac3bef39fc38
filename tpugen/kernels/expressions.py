"""32-bit values that are known only when a kernel runs."""

from dataclasses import dataclass

from tpugen.arch.errors import InputError


class Expression:
    """Combines with others and with integers. Sums wrap; comparisons and ``>>`` are signed.

    An expression is computed where it is used, from the values that its variables have there.
    """

    def __add__(self, other: "Value") -> "Expression":
        if isinstance(other, int):  # constants gather in one place, where an immediate holds them
            base, constant = split_offset(self)
            total = constant + other
            return Operation("add", base, total) if total else base
        (left, a), (right, b) = split_offset(self), split_offset(other)
        return Operation("add", left, right) + (a + b)

    def __sub__(self, other: "Value") -> "Expression":
        return self + -other if isinstance(other, int) else Operation("sub", self, other)

    def __rsub__(self, other: int) -> "Expression":
        return Operation("sub", other, self)

    def __mul__(self, other: "Value") -> "Expression":
        if isinstance(other, int) and other > 0 and other.bit_count() == 1:
            return self << other.bit_length() - 1
        return Operation("mul", self, other)

    def __lshift__(self, other: "Value") -> "Expression":
        return self if isinstance(other, int) and other == 0 else Operation("sll", self, other)

    def __rshift__(self, other: "Value") -> "Expression":
        return Operation("sra", self, other)

    def __and__(self, other: "Value") -> "Expression":
        return Operation("and", self, other)

    def __or__(self, other: "Value") -> "Expression":
        return Operation("or", self, other)

    def __xor__(self, other: "Value") -> "Expression":
        return Operation("xor", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: "Value") -> "Comparison":
        return Comparison("bge", self, other)

    def __ge__(self, other: "Value") -> "Comparison":
        return Comparison("blt", self, other)

    def __gt__(self, other: "Value") -> "Comparison":
        return Comparison("bge", other, self)

    def __le__(self, other: "Value") -> "Comparison":
        return Comparison("blt", other, self)

    def __eq__(self, other: "Value") -> "Comparison":  # pyright: ignore[reportIncompatibleMethodOverride]
        return Comparison("bne", self, other)

    def __ne__(self, other: "Value") -> "Comparison":  # pyright: ignore[reportIncompatibleMethodOverride]
        return Comparison("beq", self, other)

    def __bool__(self) -> bool:
        raise InputError(
            "this value is known only on the chip; test it with `with kernel.when(...)`"
        )


Value = Expression | int


@dataclass(eq=False)
class Variable(Expression):
    """A scalar register, until the block that made it ends."""

    register: str
    alive: bool = True


@dataclass(frozen=True, eq=False)
class Operation(Expression):
    name: str
    left: Value
    right: Value


@dataclass(frozen=True, eq=False)
class Comparison:
    """A condition, as the branch that is taken when it does not hold."""

    unless: str
    left: Value
    right: Value

    __bool__ = Expression.__bool__


def split_offset(value: Expression) -> tuple[Expression, int]:
    """``value`` as an expression plus a constant."""
    match value:
        case Operation("add", Expression() as base, int() as constant):
            return base, constant
    return value, 0
