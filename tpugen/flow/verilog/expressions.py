"""Turns Amaranth's values into operations on runs of bits."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from amaranth import ClockSignal, Const, ResetSignal, Signal
from amaranth.hdl import _ast

from tpugen.flow.verilog.bits import (
    Bits,
    Term,
    Wire,
    constant,
    cut,
    join,
    resize,
    value_of,
    whole,
    width_of,
)
from tpugen.flow.verilog.fields import fields_of

TRUE, FALSE = constant(1, 1), constant(0, 1)
_REDUCTIONS = {"b": "|", "r|": "|", "r&": "&", "r^": "^"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_NOT = "~{}"


class Wires:
    """The wire of each signal in one design."""

    def __init__(self) -> None:
        self.clock, self.reset = Wire(1, "clk", rank=-2), Wire(1, "rst", rank=-1)
        self._wires: dict[int, Wire] = {}

    def of(self, signal: Any) -> Wire:
        if isinstance(signal, ClockSignal | ResetSignal):
            return self.clock if isinstance(signal, ClockSignal) else self.reset
        if (rank := signal.duid) not in self._wires:
            self._wires[rank] = wire = Wire(len(signal), signal.name, rank, signal.init)
            wire.resets, wire.fields = not signal.reset_less, fields_of(signal)
        return self._wires[rank]


class _Number(NamedTuple):
    bits: Bits
    signed: bool = False

    @property
    def width(self) -> int:
        return width_of(self.bits)

    def at(self, width: int) -> Bits:
        return resize(self.bits, width, signed=self.signed)


def _unify(numbers: Sequence[_Number]) -> tuple[int, bool]:
    """The width and the signedness that hold every one of ``numbers``."""
    signed = any(number.signed for number in numbers)
    return max((n.width + (signed and not n.signed) for n in numbers), default=0), signed


class Expressions:
    """The operations of one module, operands first. Equal ones are made once."""

    def __init__(self, wires: Wires) -> None:
        self.wires = wires
        self.operations: dict[tuple[int, str, tuple[Bits, ...]], Term] = {}
        self._seen: dict[int, tuple[Any, _Number]] = {}  # holds each value, so its id stays its own

    def lower(self, value: Any, width: int | None = None) -> Bits:
        """``value``, cut or extended to ``width``."""
        number = self._number(value)
        return number.bits if width is None else number.at(width)

    def matches(self, test: Bits, patterns: Sequence[str] | None) -> Bits:
        """A bit that says whether ``test`` fits one of a case's patterns."""
        if patterns is None:
            return TRUE
        return self._reduce("|", join(self._fits(test, pattern) for pattern in patterns))

    def choose(self, condition: Bits, yes: Bits, no: Bits) -> Bits:
        if yes == no or condition == TRUE:
            return yes
        if condition == FALSE:
            return no
        if (yes, no) == (TRUE, FALSE):
            return condition
        net = condition[0].net
        if isinstance(net, Term) and (net.form, net.width) == (_NOT, 1):
            condition, yes, no = net.operands[0], no, yes
        return self._make(width_of(yes), "{} ? {} : {}", condition, yes, no, aligned=(1, 2))

    def _make(self, width: int, form: str, *operands: Bits, **traits: Any) -> Bits:
        if width and (key := (width, form, operands)) not in self.operations:
            self.operations[key] = Term(width, form, operands, **traits)
        return whole(self.operations[width, form, operands]) if width else ()

    def _fits(self, test: Bits, pattern: str) -> Bits:
        digits, parts, position = pattern[::-1], [], 0
        for ignored, group in groupby(digits, lambda digit: digit == "-"):
            start, position = position, position + len(list(group))
            parts += [] if ignored else [cut(test, start, position)]
        bits, wanted = join(parts), int("0" + pattern.replace("-", ""), 2)
        if (known := value_of(bits)) is not None:
            return constant(known == wanted, 1)
        if (width := width_of(bits)) == 1:
            return bits if wanted else self._make(1, _NOT, bits, aligned=(0,))
        return self._make(1, "{} == {}", bits, constant(wanted, width))

    def _reduce(self, symbol: str, bits: Bits) -> Bits:
        if not bits:
            return constant(symbol == "&", 1)
        return bits if width_of(bits) == 1 else self._make(1, symbol + "{}", bits)

    def _number(self, value: Any) -> _Number:
        if (seen := self._seen.get(id(value))) is None:
            self._seen[id(value)] = seen = value, self._translate(value)
        return seen[1]

    def _translate(self, value: Any) -> _Number:
        if isinstance(value, _ast.Slice):
            return _Number(cut(self.lower(value.value), value.start, value.stop))
        if isinstance(value, _ast.Concat):
            return _Number(join(map(self.lower, value.parts)))
        if isinstance(value, Const):
            return _Number(constant(value.value, len(value)), value.shape().signed)
        if isinstance(value, Signal | ClockSignal | ResetSignal):
            return _Number(whole(self.wires.of(value)), value.shape().signed)
        return self._compute(value)

    def _compute(self, value: Any) -> _Number:
        match type(value).__name__, getattr(value, "operands", ()):
            case "Operator", (a,):
                return self._unary(value.operator, self._number(a))
            case "Operator", (a, b):
                return self._binary(value.operator, self._number(a), self._number(b))
            case "Part", _:
                source = self._number(value.value)
                padded = _Number(source.at(max(source.width, value.width)), source.signed)
                distance = value.offset if value.stride == 1 else value.offset * value.stride
                shifted = self._binary(">>", padded, self._number(distance))
                return _Number(shifted.at(value.width))
            case "SwitchValue", _:
                return self._switch(self.lower(value.test), value.cases)
        raise NotImplementedError(f"cannot export {type(value).__name__}")

    def _switch(self, test: Bits, cases: Sequence[tuple[Any, Any]]) -> _Number:
        choices = [self._number(choice) for _, choice in cases]
        width, signed = _unify(choices)
        bits = constant(0, width)
        for (patterns, _), choice in zip(reversed(cases), reversed(choices), strict=True):
            bits = self.choose(self.matches(test, patterns), choice.at(width), bits)
        return _Number(bits, signed)

    def _unary(self, symbol: str, a: _Number) -> _Number:
        if symbol in ("u", "s"):
            return _Number(a.bits, symbol == "s")
        if symbol in _REDUCTIONS:
            return _Number(self._reduce(_REDUCTIONS[symbol], a.bits))
        width = a.width + (symbol == "-")
        bits = self._make(width, symbol + "{}", a.at(width), aligned=(0,))
        return _Number(bits, a.signed or symbol == "-")

    def _binary(self, symbol: str, a: _Number, b: _Number) -> _Number:
        width, signed = _unify((a, b))
        plain, as_signed = f"{{}} {symbol} {{}}", f"$signed({{}}) {symbol} $signed({{}})"
        if symbol in ("+", "-", "&", "|", "^"):
            width += symbol in "+-"
            if symbol == "&" and width == 1 and TRUE in (a.bits, b.bits):
                return _Number(b.at(1) if a.bits == TRUE else a.at(1), signed)
            bits = self._make(width, plain, a.at(width), b.at(width), aligned=(0, 1))
            return _Number(bits, signed or symbol == "-")
        if symbol in _COMPARISONS:
            form = as_signed if signed and symbol not in ("==", "!=") else plain
            return _Number(self._make(1, form, a.at(max(width, 1)), b.at(max(width, 1))))
        if symbol == "*":  # the factors keep their own widths, which is how tools find a DSP
            factors = (x.at(max(x.width + (signed and not x.signed), 1)) for x in (a, b))
            form = as_signed if signed else plain
            return _Number(self._make(a.width + b.width, form, *factors, alone=True), signed)
        if symbol in ("<<", ">>"):
            return _Number(self._shift(symbol, a, b), a.signed)
        raise NotImplementedError(f"cannot export the operator {symbol}")

    def _shift(self, symbol: str, a: _Number, distance: _Number) -> Bits:
        known = value_of(distance.bits)
        if symbol == "<<":
            width = a.width + (1 << distance.width) - 1
            if known is not None:
                return join([constant(0, known), a.at(width - known)])
            return self._make(width, "{} << {}", a.at(width), distance.bits, aligned=(0,))
        if known is not None:
            return cut(a.at(a.width + known), known, a.width + known)
        form = "$unsigned($signed({}) >>> {})" if a.signed else "{} >> {}"
        return self._make(a.width, form, a.bits, distance.bits)
