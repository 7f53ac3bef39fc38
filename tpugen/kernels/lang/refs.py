"""Blocks in VMEM."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tpugen.arch.chip import Chip
from tpugen.arch.formats import DTYPES
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Expression, Value, known_remainder
from tpugen.kernels.lang.arrays import Array, Stored
from tpugen.kernels.lang.emitter import Emitter, Storage
from tpugen.kernels.lang.extents import Extent
from tpugen.kernels.lang.tensors import Span, chosen_by, dense_tensor
from tpugen.kernels.program import BUFFER_DTYPES


def alignment(chip: Chip, dtype: str) -> int:
    """Rows start at multiples of this, for the vector unit and, if need be, the MXU."""
    if DTYPES.get(dtype) in chip.dtypes:
        return chip.vector_bytes(DTYPES[dtype].format)
    return BUFFER_DTYPES[dtype].itemsize * chip.size


class Owner(Protocol):
    """The kernel that a block belongs to."""

    chip: Chip
    emitter: Emitter

    def read(self, ref: "Ref") -> Array: ...
    def write(self, ref: "Ref", value: Any) -> None: ...


@dataclass(frozen=True, eq=False)
class Ref:
    """A two-dimensional block in VMEM. ``ref[...]`` reads it, and ``ref[...] = x`` writes it."""

    dtype: str
    rows: Extent
    columns: Extent
    pitch: int
    storage: Storage
    lowering: Owner
    offset: Value = 0
    _axes: tuple[int, ...] | None = field(default=None, kw_only=True)  # those that make its rows

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.most, self.columns.most

    @property
    def itemsize(self) -> int:
        return BUFFER_DTYPES[self.dtype].itemsize

    @property
    def address(self) -> Value:
        return self.storage.address + self.offset

    @property
    def at(self) -> "_Parts":
        """``ref.at[i, j]`` is a part of it, by the axes that it had before they became rows."""
        return _Parts(self)

    def __getitem__(self, key: Any) -> Array:
        return self.lowering.read(self._window(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.lowering.write(self._window(key), value)

    @property
    def _key(self) -> Hashable:
        """Two blocks with equal keys are the same bytes."""
        offset = (
            ("computed", id(self.offset)) if isinstance(self.offset, Expression) else self.offset
        )
        return self.storage, offset, self.shape, self.pitch

    def _window(self, key: Any) -> "Ref":
        key = () if key is Ellipsis else key if isinstance(key, tuple) else (key,)
        if len(key) > 2 or not all(isinstance(x, int | slice | Expression | Span) for x in key):
            raise KernelError("a block takes `...`, or up to two integers, slices or spans")
        key += (slice(None),) * (2 - len(key))
        (row, rows), (column, columns) = map(self._part, key, (self.rows, self.columns))
        if known_remainder(column, size := self.lowering.chip.size) != 0:
            given = f"`{size} * i`, say" if isinstance(column, Expression) else f"not {column}"
            raise KernelError(f"a slice of columns must start at a multiple of {size}, {given}")
        offset = self.offset + row * self.pitch + column * self.itemsize
        axes = self._axes if rows is self.rows else None
        return replace(self, rows=rows, columns=columns, offset=offset, _axes=axes)

    def _part(self, item: Any, extent: Extent) -> tuple[Value, Extent]:
        """Only a span or a computed index may take from a ragged axis, as the chip checks those."""
        start, length, step = chosen_by(item, extent.most)
        if isinstance(item, Span | Expression):
            self.lowering.emitter.require_within([(start, extent.now - length + 1)])
        elif length == extent.most and (step == 1 or length == 1):
            return 0, extent
        elif step != 1 or (start + length <= extent.now) is not True:
            raise KernelError(
                "a slice takes no step, and no part of an axis that has a ragged edge"
            )
        return start, Extent.of(length)


@dataclass(frozen=True)
class _Parts:
    ref: Ref

    def __getitem__(self, key: Any) -> Ref:
        ref = self.ref
        axes = (ref.rows.most,) if ref._axes is None else ref._axes
        # As a tensor of rows, it must stay in one piece.
        key = key if isinstance(key, tuple) else (key,)
        down, across = key[: len(axes)], key[len(axes) :]
        rows = dense_tensor(0, "uint8", axes)[down]
        if not rows.is_dense or len(across) > 1 or any(x is Ellipsis for x in key):
            raise KernelError(
                f"a part of a block with the axes {(*axes, ref.columns.most)} takes no `...`, and "
                "its rows must lie together"
            )
        ref.lowering.emitter.require_within(rows._bounds)
        whole = rows.size == ref.rows.most
        part = ref._window((slice(None) if whole else Span(rows.address, rows.size), *across))
        return replace(part, _axes=rows.shape)


@dataclass(frozen=True, eq=False)
class Read(Stored):
    """A block as it was after ``version`` writes, within those ``loops`` of the body."""

    ref: Ref
    version: int
    loops: Sequence[object]


@dataclass(frozen=True)
class Sums(Stored):
    """What the MXUs compute, and ``drain`` into a block."""

    drain: Callable[[Ref], None]
