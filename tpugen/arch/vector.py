"""The vector unit's instruction set: a routine is a list of 256-bit bundles."""

from collections.abc import Collection
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, get_type_hints

from tpugen.arch.documented import Documented

STEPS = 8  # the cycles of a bundle
BUNDLE_BYTES = 32
ALUS = 2
REGISTERS_PER_ALU = 16
TABLE_ENTRIES = 256
EXTENT_BITS = 16  # of a command's rows, and of its passes of the loop


class Op(Documented):
    """What an ALU does with its operands a and b, and the bundle's c. A true mask is all ones."""

    NONE = 0, "Nothing."
    ADD = 1, "a + b, wrapping."
    SUB = 2, "a - b, wrapping."
    MIN = 3, "The smaller int32."
    MAX = 4, "The larger int32."
    LT = 5, "The mask of a < b, signed."
    EQ = 6, "The mask of a = b."
    AND = 7, "Bitwise and."
    OR = 8, "Bitwise or. With zero, it moves."
    XOR = 9, "Bitwise exclusive or."
    SELECT = 10, "a where c is not zero, and b elsewhere."
    SHL = 11, "a shifted left by the low 5 bits of b."
    SHR = 12, "a shifted right, with zeros."
    SRA = 13, "a shifted right, with its sign."
    RANDOM = 14, "32 random bits for the counter a and the seed b: eight rounds of Speck32."
    MUL = 15, "a * b, wrapping."
    REQUANTIZE = 16, "a * b / 2^c, for c below 64. Ties go to even, and it saturates to int32."
    FADD = 32, "a + b in fp32."
    FSUB = 33, "a - b in fp32."
    FMIN = 34, "The smaller fp32, with -0 below +0, or NaN if either is."
    FMAX = 35, "The larger fp32, with +0 above -0, or NaN if either is."
    FLT = 36, "The mask of a < b in fp32."
    FLE = 37, "The mask of a <= b in fp32."
    FEQ = 38, "The mask of a = b in fp32."
    TO_FLOAT = 39, "int32 to fp32, to nearest even."
    TRUNCATE = 40, "fp32 to int32, toward zero. It saturates, and NaN gives 0."
    ROUND = 41, "fp32 to int32, to nearest even. It saturates, and NaN gives 0."
    FMUL = 42, "a * b in fp32."
    EXP2 = 43, "2^a."
    LOG2 = 44, "The logarithm of a, to base 2."
    RECIPROCAL = 45, "1 / a."
    RSQRT = 46, "1 / sqrt(a)."
    TO_BF16 = 47, "a rounded to bf16, in the high half."
    TO_E4M3 = 48, "a rounded to FP8 E4M3FN, in the low byte. It saturates if b is not zero."
    TO_E5M2 = 49, "a rounded to FP8 E5M2, in the low byte. It saturates if b is not zero."
    FROM_E4M3 = 50, "The E4M3FN in the low byte, as fp32."
    FROM_E5M2 = 51, "The E5M2 in the low byte, as fp32."

    @property
    def is_float(self) -> bool:
        """A chip with no float format lacks these."""
        return self >= Op.FADD

    @property
    def alus(self) -> tuple[int, ...]:
        """The first ALU has the adders and shifters, and the second the multipliers."""
        if self <= Op.SELECT:
            return (0, 1)
        return (1,) if self in (Op.MUL, Op.REQUANTIZE) or self >= Op.FMUL else (0,)


class Source(Documented):
    """An operand. Codes below these are registers: ALU *n* writes those from 16 *n* on."""

    ZERO = 32, "Zero."
    LOAD0 = 33, "What the bundle's first load reads."
    LOAD1 = 34, "What the bundle's second load reads."
    COLUMN = 35, "Each lane's column: `size` times the pass, plus the lane."
    ROW = 36, "The number of the row."
    IMMEDIATE0 = 37, "The bundle's first immediate."
    IMMEDIATE1 = 38, "The bundle's second immediate."
    SCALAR0 = 39, "The command's `scalar0`."
    SCALAR1 = 40, "The command's `scalar1`."


class Packing(Documented):
    """How a lane's 32 bits lie in VMEM."""

    NONE = 0, "There is no access."
    UNSIGNED_BYTE = 1, "The low byte. A load fills up with zeros."
    SIGNED_BYTE = 2, "The low byte. A load extends its sign."
    HIGH_HALF = 3, "The high two bytes, as bf16."
    WORD = 4, "All four bytes."

    @property
    def bytes(self) -> int:
        return (0, 1, 1, 2, 4)[self]


class Cross(Documented):
    """What the cross-lane unit does to the first ALU's operand b, on its way there."""

    NONE = 0, "Nothing."
    ROTATE = 1, "Each lane takes the one `amount` above it, wrapping round."
    BROADCAST = 2, "Every lane takes lane `amount`."
    PUSH = 3, "Keeps it as this row of a tile, and gives zero."
    POP = 4, "Gives this row of the tile's transpose."
    FILL = 5, "Keeps it as this row's entry of each lane's table, and gives zero."
    LOOKUP = 6, "Each lane gives its table's entry for the operand's low byte."


# A unit with fewer lanes than a row goes over the row twice for these: first to gather it.
GATHERING = (Cross.ROTATE, Cross.BROADCAST)


@dataclass(frozen=True)
class Transfer:
    """A load or a store, at the command's address ``base``. Strides count ``size`` bytes."""

    packing: Annotated[int, 3] = Packing.NONE
    base: Annotated[int, 3] = 0
    single: Annotated[int, 1] = 0  # one element: a load repeats it, and a store takes lane 0
    row_stride: Annotated[int, 16] = 0
    pass_stride: Annotated[int, 16] = 0


@dataclass(frozen=True)
class Alu:
    op: Annotated[int, 6] = Op.NONE
    a: Annotated[int, 6] = Source.ZERO
    b: Annotated[int, 6] = Source.ZERO
    writes: Annotated[int, 1] = 0
    register: Annotated[int, 4] = 0
    masked: Annotated[int, 1] = 0  # lanes past the last column keep the register's old value


@dataclass(frozen=True)
class Bundle:
    """Fields lie in this order, from bit 0. Loads feed the ALUs, and an ALU feeds the store."""

    starts_loop: Annotated[int, 1] = 0
    ends_loop: Annotated[int, 1] = 0
    ends_routine: Annotated[int, 1] = 0
    load0: Transfer = Transfer()
    load1: Transfer = Transfer()
    cross: Annotated[int, 3] = Cross.NONE
    amount: Annotated[int, 8] = 0
    alu0: Alu = Alu()
    alu1: Alu = Alu()
    c: Annotated[int, 6] = Source.ZERO
    store: Transfer = Transfer()
    stored_alu: Annotated[int, 1] = 0
    immediate0: Annotated[int, 32] = 0
    immediate1: Annotated[int, 32] = 0


def field_widths(kind: Any) -> dict[str, Any]:
    """Each field's width in bits, or the same again for a slot."""
    hints = get_type_hints(kind, include_extras=True)
    return {n: field_widths(h) if is_dataclass(h) else h.__metadata__[0] for n, h in hints.items()}


_WIDTHS = {kind: field_widths(kind) for kind in (Transfer, Alu, Bundle)}


def _pack(item: Any) -> tuple[int, int]:
    bits = at = 0
    for name, width in _WIDTHS[type(item)].items():
        value = getattr(item, name)
        value, width = _pack(value) if is_dataclass(value) else (value, width)
        if not 0 <= value < 1 << width:
            raise OverflowError(f"a bundle's {name} holds {width} bits, and not {value}")
        bits, at = bits | value << at, at + width
    return bits, at


def _unpack(kind: Any, bits: int) -> tuple[Any, int]:
    values = {}
    for field in fields(kind):
        if is_dataclass(field.default):
            values[field.name], bits = _unpack(type(field.default), bits)
        else:
            bits, values[field.name] = divmod(bits, 1 << _WIDTHS[kind][field.name])
    return kind(**values), bits


def encode_bundle(bundle: Bundle) -> bytes:
    return _pack(bundle)[0].to_bytes(BUNDLE_BYTES, "little")


def decode_bundle(raw: bytes) -> Bundle:
    return _unpack(Bundle, int.from_bytes(raw, "little"))[0]


@cache
def legal_ops(alu: int, ops: Collection[Op]) -> list[Op]:
    """One ALU's share of a chip's ``ops``."""
    return [op for op in Op if alu in op.alus and op in ops]
