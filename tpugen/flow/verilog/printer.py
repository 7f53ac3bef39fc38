"""Spells a module's values, and decides which operations need a wire of their own."""

from collections import Counter
from itertools import groupby

from tpugen.flow.verilog.bits import Bits, Operation, Run, Wire, cut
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


class Printer:
    """An operation is as wide as its users need. It is written in place if one uses all of it.

    ``temporaries`` declares the others, operands first. ``aliases`` names each field that is read.
    """

    def __init__(self, scope: Scope, wire_names: dict[Wire, str], names: Names) -> None:
        self._texts: dict[Wire | Operation, str] = dict(wire_names.items())
        self._widths: dict[Wire | Operation, int] = {wire: wire.width for wire in wire_names}
        self._inline: set[Operation] = set()
        self._uses = Counter[Operation]()
        self._purposes: dict[Operation, str] = {}
        self._names, self._fields = names, dict[Run, str]()
        self.aliases: list[str] = []
        self.temporaries: list[str] = []

        for purpose, bits in scope.values():
            self._need(bits, purpose)
        operands: dict[Operation, list[Bits]] = {}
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
                self._texts[op] = name = names.fresh(f"{self._purposes[op]}_t")
                self.temporaries.append(f"wire {vector(self._widths[op])}{name} = {text};")

    def _need(self, bits: Bits, purpose: str) -> None:
        for net, low, width in bits:
            if isinstance(net, Operation):
                self._uses[net] += 2 if low else 1  # only a wire can be cut
                self._widths[net] = max(self._widths.get(net, 0), low + width)
                self._purposes.setdefault(net, purpose)
            elif net and width < net.width and (low, width) in net.fields:
                self._alias(net, Run(net, low, width))

    def _alias(self, wire: Wire, run: Run) -> None:
        if run not in self._fields:
            name = self._texts[wire]
            alias = self._names.fresh(f"{name}_{wire.fields[run.low, run.width]}")
            self.aliases.append(
                f"wire {vector(run.width)}{alias} = {select(name, wire.width, run)};"
            )
            self._fields[run] = alias

    def operand(self, bits: Bits) -> str:
        """As :meth:`text`, with brackets if an operator could tear it apart."""
        bare = len(bits) == 1 and bits[0].net in self._inline
        return f"({self.text(bits)})" if bare else self.text(bits)

    def text(self, bits: Bits) -> str:
        items = []
        for run, group in groupby(reversed(bits)):
            count = len(list(group))
            items.append(f"{{{count}{{{self._run(run)}}}}}" if count > 1 else self._run(run))
        return items[0] if len(items) == 1 else f"{{{', '.join(items)}}}"

    def _run(self, run: Run) -> str:
        if run.net is None:
            return _literal(run.low, run.width)
        return self._fields.get(run) or select(self._texts[run.net], self._widths[run.net], run)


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
