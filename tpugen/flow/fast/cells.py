"""What each of Yosys's combinational cells computes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tpugen.flow.fast.logic import Bits, Logic, chunks


@dataclass(frozen=True)
class Cell:
    """A cell's ``inputs`` by port, and the ``width`` of its one output."""

    logic: Logic
    inputs: Mapping[str, Bits]
    parameters: Mapping[str, int]
    width: int

    @property
    def signed(self) -> bool:
        return all(self.parameters.get(f"{port}_SIGNED", 1) for port in self.inputs)

    def operands(self, width: int | None = None) -> list[Bits]:
        """A and B, as wide as ``width``, or else as each other."""
        given = [self.inputs[port] for port in "AB" if port in self.inputs]
        width = width or max(map(len, given))
        return [self.logic.resize(bits, width, signed=self.signed) for bits in given]

    def truths(self) -> list[Bits]:
        return [self.logic.any(bits) for bits in self.operands()]


Rule = Callable[[Cell], Bits]


def _inverted(rule: Rule) -> Rule:
    return lambda cell: cell.logic.invert(rule(cell))


def _bitwise(op: str) -> Rule:
    return lambda cell: cell.logic.bitwise(op, *cell.operands(cell.width))


def _less(order: int) -> Rule:
    return lambda cell: cell.logic.less(*cell.operands()[::order], signed=cell.signed)


def _shift(op: str) -> Rule:
    def rule(cell: Cell) -> Bits:
        a, signed = cell.inputs["A"], bool(cell.parameters["A_SIGNED"])
        width = cell.width if op == "shl" else max(cell.width, len(a))
        kind = "shr" if op == "sra" and not signed else op
        return cell.logic.shift(kind, cell.logic.resize(a, width, signed=signed), cell.inputs["B"])

    return rule


def _equal(cell: Cell) -> Bits:
    return cell.logic.equal(*cell.operands())


def _any(cell: Cell) -> Bits:
    return cell.logic.any(cell.inputs["A"])


def _parity(cell: Cell) -> Bits:
    return cell.logic.parity(cell.inputs["A"])


def _same(cell: Cell) -> Bits:
    return cell.operands(cell.width)[0]


def _multiplex(cell: Cell) -> Bits:
    result = cell.inputs["A"]
    for chosen, case in zip(cell.inputs["S"], chunks(cell.inputs["B"], cell.width), strict=True):
        result = cell.logic.choose(chosen, case, result)
    return result


def _read_table(cell: Cell) -> Bits:
    address = cell.inputs["RD_ADDR"]
    first = cell.parameters["OFFSET"]
    contents = cell.parameters["INIT"]
    table = [
        (contents >> (index - first) * cell.width) % (1 << cell.width) if index >= first else 0
        for index in range(1 << len(address))
    ]
    return cell.logic.lookup(table, cell.width, address)


TABLE = "$mem_v2"

# A result that is narrower than its port gains zeros, and one that is wider is cut.
RULES: dict[str, Rule] = {
    "$not": _inverted(_same),
    "$and": _bitwise("and"),
    "$or": _bitwise("or"),
    "$xor": _bitwise("xor"),
    "$xnor": _inverted(_bitwise("xor")),
    "$neg": lambda c: c.logic.add(c.logic.constant(0, c.width), _same(c), "sub"),
    "$add": lambda c: c.logic.add(*c.operands(c.width), op="add"),
    "$sub": lambda c: c.logic.add(*c.operands(c.width), op="sub"),
    "$mul": lambda c: c.logic.multiply(*c.operands(c.width)),
    "$shl": _shift("shl"),
    "$sshl": _shift("shl"),
    "$shr": _shift("shr"),
    "$sshr": _shift("sra"),
    "$eq": _equal,
    "$ne": _inverted(_equal),
    "$lt": _less(1),
    "$gt": _less(-1),
    "$ge": _inverted(_less(1)),
    "$le": _inverted(_less(-1)),
    "$reduce_and": lambda c: c.logic.equal(c.inputs["A"], [c.logic.high] * len(c.inputs["A"])),
    "$reduce_or": _any,
    "$reduce_bool": _any,
    "$reduce_xor": _parity,
    "$reduce_xnor": _inverted(_parity),
    "$logic_not": _inverted(_any),
    "$logic_and": lambda c: c.logic.bitwise("and", *c.truths()),
    "$logic_or": lambda c: c.logic.bitwise("or", *c.truths()),
    "$mux": _multiplex,
    "$pmux": _multiplex,
    TABLE: _read_table,
}
