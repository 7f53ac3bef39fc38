"""Spells a module's values, and decides which operations need a wire of their own."""

from collections import Counter
from itertools import groupby

from tpugen.flow.verilog.bits import Bits, Run, Term, Wire, cut
from tpugen.flow.verilog.fields import Field
from tpugen.flow.verilog.hierarchy import Scope
from tpugen.flow.verilog.names import Names

_LONGEST_INLINE = 160


def vector(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def select(name: str, width: int, run: Run) -> str:
    """The bits ``run`` of something that is ``width`` wide."""
    if run.width == width:
        return name
    return (
        f"{name}[{run.low}]" if run.width == 1 else f"{name}[{run.low + run.width - 1}:{run.low}]"
    )


def field_name(wire: Wire, run: Run) -> str:
    """That of the field in which ``run`` lies. Empty if there is none."""
    (field, _, _), *others = wire.fields.cover(run.low, run.width)
    return "" if others else field.name


class Printer:
    """An operation is as wide as its users need. It is written in place if one uses all of it.

    ``temporaries`` declares the others, operands first. Each is called after the signal that it
    goes into, or ``common`` if there are several. ``aliases`` names each field that is read.
    """

    def __init__(self, scope: Scope, wire_names: dict[Wire, str], names: Names) -> None:
        self._texts: dict[Wire | Term, str] = dict(wire_names.items())
        self._widths: dict[Wire | Term, int] = {wire: wire.width for wire in wire_names}
        self._inline: set[Term] = set()
        self._uses = Counter[Term]()
        self._purposes: dict[Term, str | None] = {}
        self._names, self._fields = names, dict[tuple[Wire, str], str]()
        self.aliases: list[str] = []
        self.temporaries: list[str] = []

        for taker, bits in scope.values():
            self._need(bits, taker if isinstance(taker, str) else self._name(taker))
        operands: dict[Term, list[Bits]] = {}
        for op in reversed(scope.expressions.operations.values()):
            if op in self._uses:
                if not op.aligned:
                    self._uses[op] += op.alone or self._widths[op] < op.width
                    self._widths[op] = op.width
                operands[op] = [
                    cut(bits, 0, self._widths[op]) if index in op.aligned else bits
                    for index, bits in enumerate(op.operands)
                ]
                for bits in operands[op]:
                    # Written in place, an operand would grow to the width of a product.
                    for _ in range(1 + op.alone):
                        self._need(bits, self._purposes[op])

        for op in reversed(operands):
            text = op.form.format(*map(self.operand, operands[op]))
            if self._uses[op] == 1 and len(text) <= _LONGEST_INLINE:
                self._inline.add(op)
                self._texts[op] = text
            else:
                self._texts[op] = name = names.fresh(f"{self._purposes[op] or 'common'}_t")
                self.temporaries.append(f"wire {vector(self._widths[op])}{name} = {text};")

    def _name(self, target: Run) -> str:
        assert isinstance(target.net, Wire)
        return f"{self._texts[target.net]}_{field_name(target.net, target)}"

    def _need(self, bits: Bits, purpose: str | None) -> None:
        for net, low, width in bits:
            if isinstance(net, Term):
                self._uses[net] += 2 if low else 1  # only a wire can be cut
                self._widths[net] = max(self._widths.get(net, 0), low + width)
                if self._purposes.setdefault(net, purpose) != purpose:
                    self._purposes[net] = None

    def _alias(self, wire: Wire, field: Field) -> str:
        name = self._texts[wire]
        if field.name and (wire, field.name) not in self._fields:
            self._fields[wire, field.name] = alias = self._names.fresh(f"{name}_{field.name}")
            source = select(name, wire.width, Run(wire, field.low, field.width))
            self.aliases.append(f"wire {vector(field.width)}{alias} = {source};")
        return self._fields.get((wire, field.name), name)

    def operand(self, bits: Bits) -> str:
        """As :meth:`text`, with brackets if an operator could tear it apart."""
        bare = len(bits) == 1 and bits[0].net in self._inline
        return f"({self.text(bits)})" if bare else self.text(bits)

    def text(self, bits: Bits) -> str:
        items = []
        for run, group in groupby(reversed(bits)):
            count, parts = len(list(group)), self._parts(run)
            items += [f"{{{count}{{{', '.join(parts)}}}}}"] if count > 1 else parts
        return items[0] if len(items) == 1 else f"{{{', '.join(items)}}}"

    def _parts(self, run: Run) -> list[str]:
        """The highest first."""
        net = run.net
        if net is None:
            return [_literal(run.low, run.width)]
        if isinstance(net, Term) or not net.fields.parts:
            return [select(self._texts[net], self._widths[net], run)]
        return [
            select(self._alias(net, field), field.width, Run(net, low - field.low, width))
            for field, low, width in net.fields.cover(run.low, run.width)
        ][::-1]


def _literal(value: int, width: int) -> str:
    """Icarus cannot read a number of many thousand digits, so a long one comes in parts."""
    if value.bit_length() <= 256:
        return f"{width}'{'b' if width == 1 else 'h'}{value:x}"
    if value.bit_count() == width:
        return f"{{{width}{{1'b1}}}}"
    parts = (
        _literal(value >> low & (1 << 256) - 1, min(width - low, 256))
        for low in reversed(range(0, width, 256))
    )
    return f"{{{', '.join(parts)}}}"
