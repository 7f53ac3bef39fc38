"""What the SparseCores' commands take, and the sizes that follow from a chip's settings."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

# A command covers this many vectors of each row. Wider tables take several commands.
ROW_VECTORS = 8
# The distinct rows that a tile remembers during a lookup.
WINDOW = 32
MOST_BUCKETS = 1024
COUNT_BITS = 28
STRIDE_BITS = 20
# A sequencer looks at this many ids in a cycle.
GROUP = 4
# A partitioned update has fewer than two to this many ids. Each SparseCore writes a record for each
# of its own, in a stretch of HBM that has room for all.
PARTITIONED_BITS, RECORD_BYTES, SCRATCH_UNIT = 26, 16, 256


class Combiner(IntEnum):
    SUM = 0
    MEAN = 1
    WEIGHTED = 2


# The rest of the ``options`` operand, above the combiner.
BF16_TABLE, ADAGRAD, PARTITIONED = 4, 8, 16


class Role(NamedTuple):
    """The operand registers that hold a value, the low word first."""

    operands: tuple[str, ...]
    meaning: str


ROLES = {
    "table": Role(("src", "src_hi"), "The address of the table."),
    "table_stride": Role(
        ("src_stride0",), "Bytes between the table's rows, and those of `squares`."
    ),
    "rows": Role(("length",), "The table's rows, from 1 to 2^31 - 1."),
    "columns": Role(("n",), f"The table's columns: at most {ROW_VECTORS} vectors."),
    "values": Role(("dst", "dst_hi"), "A row of fp32 for each bag: its result, or its gradient."),
    "value_stride": Role(("dst_stride0",), "Bytes between the rows of `values`."),
    "bags": Role(("m",), f"The number of bags, from 1 to 2^{COUNT_BITS} - 1."),
    "count": Role(("k",), f"The number of ids, below 2^{COUNT_BITS}."),
    "ids": Role(("address0",), "The address of the ids, in int32."),
    "offsets": Role(("address1",), "The address of each bag's start among the ids, in int32."),
    "weights": Role(("address2",), "The address of each id's weight, in fp32."),
    "squares": Role(("address3", "address4"), "The address of Adagrad's sums of squares."),
    "rate": Role(("scalar0",), "The fp32 by which an update multiplies its step."),
    "options": Role(
        ("scalar1",),
        f"0 for a sum, 1 for a mean, 2 for a weighted sum. Add {BF16_TABLE} to look up or pin a "
        f"bf16 table, {ADAGRAD} to update by Adagrad, and {PARTITIONED} to partition an update.",
    ),
    "pinned": Role(
        ("lanes",),
        "The table's first rows, this many, are in SPMEM. For partitions, where their records go: "
        f"so many times {SCRATCH_UNIT} bytes into HBM.",
    ),
    "pinned_at": Role(
        ("acc",),
        "Where the pinned rows start in each tile's room for them, in vectors. For partitions, "
        "their number.",
    ),
}


@dataclass(frozen=True)
class SparseShape:
    """``cores`` SparseCores of ``tiles`` tiles, each with ``lanes`` and ``spmem`` bytes.

    An update may sort its ids into so many ``partitions``.
    """

    cores: int
    tiles: int
    lanes: int
    spmem: int
    row_bytes: int
    partitions: int = 0

    @property
    def shards(self) -> int:
        """Row *id* belongs to SparseCore ``id % cores``, and its tile ``id // cores % tiles``."""
        return self.cores * self.tiles

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def buckets(self) -> int:
        """The rows whose gradients a tile can sum at once. They take at most half of SPMEM."""
        fitting = self.spmem // 2 // (ROW_VECTORS * self.vector_bytes)
        return min(1 << fitting.bit_length() - 1, MOST_BUCKETS)

    @property
    def pin_vectors(self) -> int:
        """What the buckets and the window leave of a tile's SPMEM."""
        return self.spmem // self.vector_bytes - (self.buckets + WINDOW) * ROW_VECTORS

    def bucket(self, id: Any) -> Any:
        """Folds the id's next bits in, so that ids a power of two apart do not all collide."""
        local = id >> self.shards.bit_length() - 1
        return (local ^ local >> self.buckets.bit_length() - 1) & self.buckets - 1

    def partition(self, id: Any, count: Any) -> Any:
        """Neighbouring ids stay together, as many as have a bucket each. Those blocks are dealt out
        by the golden ratio, which spreads any even spacing well."""
        block = id >> (self.shards * self.buckets).bit_length() - 1
        return ((block ^ block >> 16) * 0x9E37 & 0xFFFF) * count >> 16
