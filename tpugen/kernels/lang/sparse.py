"""Issues the SparseCores' commands, for tables of any width."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.commands import Queue
from tpugen.arch.errors import InputError, unknown
from tpugen.arch.sparse import (
    ADAGRAD,
    BF16_TABLE,
    COUNT_BITS,
    PARTITIONED,
    PARTITIONED_BITS,
    RECORD_BYTES,
    ROLES,
    ROW_VECTORS,
    SCRATCH_UNIT,
    STRIDE_BITS,
    Combiner,
)
from tpugen.arch.units import ceil_div
from tpugen.kernels.ir.expressions import Expression, Value, address_words, known_remainder
from tpugen.kernels.lang.builder import KernelBuilder
from tpugen.kernels.lang.tensors import Tensor

OPTIMIZERS = ("sgd", "adagrad", "add")
LISTS_END = 1 << 32  # the addresses of ids, offsets and weights have no high word
_MODES = {"sum": Combiner.SUM, "mean": Combiner.MEAN}


@dataclass(frozen=True)
class Bags:
    """Bag *b* has the ids from ``offsets[b]`` up to the next bag's, and the last has the rest."""

    ids: Tensor
    offsets: Tensor
    mode: str
    weights: Tensor | None

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise unknown("mode", self.mode, _MODES)
        for name, x in (("ids", self.ids), ("offsets", self.offsets)):
            if len(x.shape) != 1 or x.dtype != "int32" or x.shape[0] >> COUNT_BITS:
                raise InputError(
                    f"{name} must be one axis of fewer than 2^{COUNT_BITS} int32, not {x.dtype} of "
                    f"shape {x.shape}"
                )
        if self.weights and (self.weights.dtype, self.weights.shape) != ("float32", self.ids.shape):
            raise InputError(
                f"weights must be a float32 for each of {self.ids.shape[0]} ids, not "
                f"{self.weights.dtype} of shape {self.weights.shape}"
            )
        if self.weights and self.mode != "sum":
            raise InputError(f"weights go with the mode 'sum', not {self.mode!r}")

    @property
    def tensors(self) -> list[Tensor]:
        return [self.ids, self.offsets, *filter(None, [self.weights])]

    @property
    def roles(self) -> dict[str, Value]:
        return {
            "ids": self.ids.address,
            "offsets": self.offsets.address,
            "weights": self.weights.address if self.weights else 0,
            "count": self.ids.shape[0],
            "bags": self.offsets.shape[0],
            "options": Combiner.WEIGHTED if self.weights else _MODES[self.mode],
        }


@dataclass(frozen=True)
class Pin:
    """A table's first ``rows`` are in SPMEM, from vector ``at`` of each tile."""

    rows: int = 0
    at: int = 0


NO_PIN = Pin()


def is_aligned(chip: Chip, x: Tensor) -> bool:
    """Whether the rows of a matrix are dense, and start on the SparseCores' vectors."""
    vector, (stride, step) = chip.sparse.vector_bytes, x.strides
    dense = x.shape[1] == 1 or step == x.itemsize
    on_vectors = known_remainder(x.address, vector) == 0 and stride % vector == 0
    return dense and on_vectors and 0 <= stride < 1 << STRIDE_BITS


def check_table(chip: Chip, table: Tensor, *, updated: bool = False) -> None:
    types = ("float32",) if updated else ("float32", "bf16")
    if table.dtype not in types:
        verb = "update" if updated else "look up"
        raise InputError(f"SparseCores {verb} tables of {' or '.join(types)}, not {table.dtype}")
    if len(table.shape) != 2 or 0 in table.shape or table.shape[0] >> 31:
        raise InputError(
            f"a table has columns, and 1 to 2^31 - 1 rows, not the shape {table.shape}"
        )
    if not is_aligned(chip, table):
        raise InputError(
            f"a table's rows must be dense, and start at multiples of {chip.sparse.vector_bytes} "
            f"bytes, under 2^{STRIDE_BITS} apart; this one has the strides {table.strides}. Pad "
            "its rows, and slice the padding off"
        )


def pinned_vectors(chip: Chip, table: Tensor, rows: int) -> int:
    """The room that the first ``rows`` of ``table`` take in each tile."""
    shape = chip.sparse
    return ceil_div(rows, shape.shards) * ceil_div(
        table.shape[1] * table.itemsize, shape.vector_bytes
    )


def checked_pin(chip: Chip, table: Tensor, rows: object, at: int = 0) -> Pin:
    fitting = (chip.sparse.pin_vectors - at) // pinned_vectors(chip, table, 1)
    most = min(fitting * chip.sparse.shards, table.shape[0])
    if not isinstance(rows, Integral) or not 0 <= int(rows) <= most:
        raise InputError(f"from 0 to {most:,} rows of this table can be pinned, not {rows!r}")
    return Pin(int(rows), at)


def issue_pin(k: KernelBuilder, table: Tensor, pin: Pin) -> None:
    for _, roles in _column_blocks(k.chip, table, pin):
        _issue(k, "embed.pin", roles)


def issue_lookup(k: KernelBuilder, table: Tensor, bags: Bags, out: Tensor, pin: Pin) -> None:
    for column, roles in _column_blocks(k.chip, table, pin):
        own = bags.roles | {"values": out.address + 4 * column, "value_stride": out.strides[0]}
        _issue(k, "embed", roles | own | {"options": roles["options"] + own["options"]})


def issue_update(
    k: KernelBuilder,
    table: Tensor,
    bags: Bags,
    gradients: Tensor,
    rate: float,
    squares: Tensor | None,
) -> None:
    """Adds ``rate`` times each row's step. With ``squares``, the step is Adagrad's."""
    partitions = _partitions(k, bags.ids.shape[0])
    for column, roles in _column_blocks(k.chip, table, NO_PIN):
        roles |= bags.roles | {"rate": int(np.float32(rate).view(np.uint32))} | partitions
        roles["options"] += PARTITIONED * bool(partitions)
        roles |= {"values": gradients.address + 4 * column, "value_stride": gradients.strides[0]}
        if squares:
            roles |= {
                "squares": squares.address + 4 * column,
                "options": roles["options"] + ADAGRAD,
            }
        _issue(k, "embed.update", roles)


def _partitions(k: KernelBuilder, count: int) -> dict[str, Value]:
    """The operands for an update of more ids than there are buckets, if HBM has room for records.

    Each partition fills half of the buckets, which takes the fewest cycles in all.
    """
    shape = k.chip.sparse
    size, buckets = shape.cores * count * RECORD_BYTES, shape.shards * shape.buckets
    if not shape.partitions or not buckets < count < 1 << PARTITIONED_BITS:
        return {}
    if (offset := k._sparse_scratch(size)) is None:
        return {}
    number = min(ceil_div(2 * count, buckets), shape.partitions)
    return {"pinned": offset // SCRATCH_UNIT, "pinned_at": number}


def update_rate(optimizer: str, learning_rate: float | None, *, has_squares: bool) -> float:
    if optimizer not in OPTIMIZERS:
        raise unknown("optimizer", optimizer, OPTIMIZERS)
    if has_squares != (optimizer == "adagrad"):
        raise InputError("the optimizer 'adagrad' needs squares, and no other takes them")
    if (learning_rate is None) != (optimizer == "add"):
        raise InputError("every optimizer but 'add' needs a learning_rate, and that takes none")
    if learning_rate is None:
        return 1.0
    if not isinstance(learning_rate, Real) or not abs(learning_rate) < 1e38:
        raise InputError(f"learning_rate must be a finite number, not {learning_rate!r}")
    return -float(learning_rate)


def issue_fence(k: KernelBuilder) -> None:
    """Holds the scalar unit until its sparse commands are over, behind a pin of no rows."""
    k.issue("embed.pin", ticket=(ticket := k.variable()), length=1, n=1)
    k.sync(Queue.SPARSE, ticket)


def _column_blocks(chip: Chip, table: Tensor, pin: Pin) -> Iterator[tuple[int, dict[str, Value]]]:
    """Each block's first column, and the operands that describe it."""
    (rows, columns), at = table.shape, pin.at
    width = ROW_VECTORS * chip.sparse.vector_bytes // table.itemsize
    for column in range(0, columns, width):
        block = table[:, column : min(column + width, columns)]
        roles = {"table": block.address, "table_stride": table.strides[0], "rows": rows}
        roles |= {"columns": block.shape[1], "options": BF16_TABLE * (table.dtype == "bf16")}
        yield column, roles | {"pinned": pin.rows, "pinned_at": at}
        at += pinned_vectors(chip, block, pin.rows)


def _issue(k: KernelBuilder, command: str, roles: dict[str, Value]) -> None:
    operands: dict[str, Value] = {}
    for name, value in roles.items():
        low, high = address_words(value)
        if high and len(ROLES[name].operands) == 1:
            raise InputError(
                f"SparseCores read {name} only from HBM's first 2 GiB; make that tensor earlier"
            )
        words = [low] if isinstance(low, Expression) and not high else [low, high]
        operands |= zip(ROLES[name].operands, words, strict=False)
    k.issue(command, ticket=None, **operands)
