"""Embedding lookups and updates. They run on the SparseCores, beside the kernels that follow."""

from tpugen.arch.sparse import GROUP
from tpugen.arch.units import round_up
from tpugen.kernels.errors import located
from tpugen.kernels.ir.expressions import Expression, known_remainder
from tpugen.kernels.lang import KernelError, ProgramBuilder, Tensor, sparse
from tpugen.kernels.ops.pointwise import copy_tensor


def embedding_bag(
    p: ProgramBuilder,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    out: Tensor | None = None,
    *,
    mode: str = "sum",
    weights: Tensor | None = None,
) -> Tensor:
    """The "sum" or the "mean" of each bag of rows, in float32. ``weights`` scale a sum's rows.

    ``offsets`` has each bag's start among the ``ids``, as in PyTorch. An empty bag gives zeros.
    """
    with located():
        _check_table(p, table)
        bags = _bags(p, ids, offsets, mode, weights)
    shape = (offsets.shape[0], table.shape[1])
    if out is not None and out.shape != shape:
        raise KernelError(f"the result has shape {shape}, and out has {out.shape}")
    if out is not None and _repeats_rows(out):
        raise KernelError("the rows of out must not overlap")
    reads = [table, *bags.tensors]
    direct = out is not None and _in_reach(p, out) and not any(map(out.overlaps, reads))
    sums = out if out and direct else _padded(p, shape)
    pins = (pin for other, pin in p.background.pins if _same(other, table))
    with p.on_sparsecores(reads, [sums]) as k:
        sparse.issue_lookup(k, table, bags, sums, next(pins, sparse.NO_PIN))
    return sums if out is None or direct else copy_tensor(p, sums, out=out)


def embedding_update(
    p: ProgramBuilder,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    gradients: Tensor,
    *,
    mode: str = "sum",
    weights: Tensor | None = None,
    optimizer: str = "sgd",
    learning_rate: float | None = None,
    squares: Tensor | None = None,
) -> Tensor:
    """Updates ``table`` in place, from the ``gradients`` of :func:`embedding_bag`'s result.

    With *g* the sum of all a row's gradients, "add" adds *g*, and "sgd" subtracts
    ``learning_rate`` times *g*. "adagrad" adds *g*² to ``squares``, and divides by their root too.
    """
    with located():
        _check_table(p, table, updated=True)
        rate = sparse.update_rate(optimizer, learning_rate, has_squares=squares is not None)
        if squares:
            _check_table(p, squares, updated=True)
        bags = _bags(p, ids, offsets, mode, weights)
    if squares and (squares.shape, squares.strides) != (table.shape, table.strides):
        raise KernelError("squares must have the table's shape and strides")
    if gradients.shape != (shape := (offsets.shape[0], table.shape[1])):
        raise KernelError(f"the gradients must have shape {shape}, not {gradients.shape}")
    if squares and squares.overlaps(table):
        raise KernelError("squares must lie apart from the table")
    if _repeats_rows(table):
        raise KernelError("the rows of a table that is updated must not overlap")
    writes = [table, *filter(None, [squares])]
    if weights and any(map(weights.overlaps, writes)):  # every pass reads them again
        bags = _bags(p, ids, offsets, mode, copy_tensor(p, weights))
    if not _in_reach(p, gradients) or any(map(gradients.overlaps, writes)):
        gradients = copy_tensor(p, gradients, out=_padded(p, shape))
    with p.on_sparsecores([gradients, *bags.tensors], writes) as k:
        sparse.issue_update(k, table, bags, gradients, rate, squares)
    return table


def pin_rows(p: ProgramBuilder, table: Tensor, rows: int) -> None:
    """Keeps a copy of the first ``rows`` of ``table`` in SPMEM, for the rest of the program.

    Later lookups in that table use it. It is copied again after each kernel that writes the table.
    """
    state = p.background
    with located():
        _check_table(p, table)
        if isinstance(table.address, Expression) or any(_same(x, table) for x, _ in state.pins):
            raise KernelError("a table is pinned once, and must not move with a loop's index")
        pin = sparse.checked_pin(p.chip, table, rows, state.pin_room)
    with p.on_sparsecores([table], []) as k:
        sparse.issue_pin(k, table, pin)
    state.pins = [*state.pins, (table, pin)]
    state.pin_room += sparse.pinned_vectors(p.chip, table, pin.rows)


def _same(pinned: Tensor, x: Tensor) -> bool:
    return not isinstance(x.address, Expression) and vars(pinned) == vars(x)


def _repeats_rows(x: Tensor) -> bool:
    return (
        x.shape[0] > 1
        and x.strides[1] == x.itemsize
        and abs(x.strides[0]) < x.shape[1] * x.itemsize
    )


def _in_reach(p: ProgramBuilder, x: Tensor) -> bool:
    return x._in_hbm and x.dtype == "float32" and sparse.is_aligned(p.chip, x)


def _check_table(p: ProgramBuilder, table: Tensor, *, updated: bool = False) -> None:
    sparse.check_table(p.chip, table, updated=updated)
    if not table._in_hbm:
        raise KernelError("SparseCores reach only HBM; make this table with temporary(hbm=True)")


def _padded(p: ProgramBuilder, shape: tuple[int, int]) -> Tensor:
    rows, columns = shape
    padded = p.temporary("float32", (rows, round_up(columns, p.chip.sparse.lanes)), hbm=True)
    return padded[:, :columns]


def _bags(
    p: ProgramBuilder, ids: Tensor, offsets: Tensor, mode: str, weights: Tensor | None
) -> sparse.Bags:
    """Copies whatever the sequencers cannot read where it is."""
    sparse.Bags(ids, offsets, mode, weights)
    if offsets.shape == (0,):
        raise KernelError("a kernel cannot make an empty tensor; give at least one bag")

    def readable(x: Tensor, *, moved: bool = False) -> Tensor:
        if x.shape == (0,) or (x._in_hbm and x.is_dense and not moved):
            return x
        return copy_tensor(p, x, out=p.temporary(x.dtype, x.shape, hbm=True))

    ids, offsets, weights = readable(ids), readable(offsets), weights and readable(weights)
    if weights and not _in_step(ids, weights):
        ids, weights = readable(ids, moved=True), readable(weights, moved=True)
    return sparse.Bags(ids, offsets, mode, weights)


def _in_step(ids: Tensor, weights: Tensor) -> bool:
    """Whether both are known to start at the same place in a group of four."""
    first, second = (known_remainder(x.address, 4 * GROUP) for x in (ids, weights))
    return first is not None and first == second
