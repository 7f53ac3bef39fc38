"""What passes between the parts of a SparseCore."""

from amaranth import Cat, Module, Value, unsigned
from amaranth.lib import data, enum
from amaranth.utils import exact_log2

from tpugen.arch.address_map import ADDRESS_BITS
from tpugen.arch.sparse import COUNT_BITS, ROLES, ROW_VECTORS, STRIDE_BITS, SparseShape
from tpugen.rtl.common.logic import assign
from tpugen.rtl.common.types import ValueLike
from tpugen.rtl.engine import CAUSE, PC_BITS

# An offset in HBM. Its top bit puts it past any limit, and stays set through `offset_sum`.
OFFSET = unsigned(ADDRESS_BITS + 1)
SPMEM_ADDRESS = unsigned(20)  # in vectors
ONE = 0x3F80_0000


def offset_sum(base: Value, distance: Value) -> Value:
    total = base + distance
    return Cat(total[:ADDRESS_BITS], total[ADDRESS_BITS:].any())


class Verb(enum.Enum, shape=2):
    LOOKUP = 0
    UPDATE = 1
    PIN = 2


# A command as a core queues it: its operands, unchecked.
SPARSE_COMMAND = data.StructLayout(
    {name: 32 * len(role.operands) for name, role in ROLES.items()} | {"verb": Verb, "pc": PC_BITS}
)


class Job(data.Struct):
    """A checked command. It holds still from before its start until it is done."""

    verb: Verb
    mean: unsigned(1)
    weighted: unsigned(1)
    bf16: unsigned(1)
    adagrad: unsigned(1)
    table: OFFSET
    squares: OFFSET
    values: OFFSET
    ids: OFFSET
    offsets: OFFSET
    weights: OFFSET
    table_stride: unsigned(STRIDE_BITS)
    value_stride: unsigned(STRIDE_BITS)
    rows: unsigned(31)
    bags: unsigned(COUNT_BITS)
    count: unsigned(COUNT_BITS)
    last_byte: unsigned(12)  # of a row of the table
    rate: unsigned(32)
    pinned: unsigned(31)
    pinned_at: SPMEM_ADDRESS
    limit: unsigned(ADDRESS_BITS)  # the bytes of HBM in reach


class Kind(enum.Enum, shape=3):
    ID = 0
    BAG_END = 1  # in a lookup
    CLEAR = 2  # before an update's first pass
    SWEEP = 3  # after each of its passes
    END = 4


class Token(data.Struct):
    """From the sequencer to a tile. ``bag`` is where that bag's row of ``values`` is."""

    kind: Kind
    id: unsigned(31)
    scale: unsigned(32)
    bag: OFFSET


class Formula(enum.Enum, shape=3):
    """What a lane makes of ``x``, from a row, and ``sum``, which the result replaces."""

    START = 0  # +0 + x * scale
    ACCUMULATE = 1  # sum + x * scale
    ZERO = 2
    SQUARE = 3  # x + sum * sum. The sum stays, and the result's rsqrt goes to SPMEM
    SCALE = 4  # +0 + x * sum
    APPLY = 5  # x + sum * scale


class Step(data.Struct):
    """A formula over one row. ``x`` comes from the fetch unit if it ``fetches``, or from SPMEM."""

    formula: Formula
    scale: unsigned(32)
    fetches: unsigned(1)
    keeps: unsigned(1)  # what it fetches, in SPMEM
    spmem: SPMEM_ADDRESS
    bucket: unsigned(10)  # of the sums
    emits: unsigned(1)  # its result, for `address`
    address: OFFSET
    end: unsigned(1)  # it only marks the end of the job


class PlannedStep(data.Struct):
    """A step whose addresses are still to be worked out."""

    step: Step
    id: unsigned(31)
    bag: OFFSET


class Trouble(data.Struct):
    """There is a fault while ``cause`` is not zero. ``value`` is the bad id or offset."""

    cause: CAUSE
    value: unsigned(32)


def report_trouble(m: Module, trouble: Trouble, cause: ValueLike, value: ValueLike = 0) -> None:
    """Under the caller's condition, latches a fault into ``trouble``, unless it has one."""
    with m.If(~trouble.cause.any()):
        m.d.sync += assign(trouble, cause=cause, value=value)


class TileEvents(data.Struct):
    lookups: unsigned(1)  # it took an id
    fetches: unsigned(1)  # it asked HBM for a row of the table
    busy: unsigned(1)  # its SIMD unit took a vector


def events_layout(shape: SparseShape) -> data.StructLayout:
    """One SparseCore's news in one cycle."""
    moved = range(shape.row_bytes + 1)
    tiles = data.ArrayLayout(TileEvents, shape.tiles)
    return data.StructLayout({"tiles": tiles, "read_bytes": moved, "write_bytes": moved})


def vector_layout(shape: SparseShape) -> data.StructLayout:
    """A vector of fp32 on its way to HBM."""
    return data.StructLayout(
        {"data": 32 * shape.lanes, "address": OFFSET, "last": range(shape.vector_bytes)}
    )


def last_vector(shape: SparseShape, job: data.View) -> Value:
    """The index of the last vector in a row of the table."""
    low = exact_log2(shape.vector_bytes)
    return Value.cast(job["last_byte"])[low : low + exact_log2(ROW_VECTORS)]
