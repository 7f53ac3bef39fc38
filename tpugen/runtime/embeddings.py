"""Programs and their inputs, for one embedding lookup or update on users' arrays."""

from typing import Any

import ml_dtypes
import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.units import format_bytes, round_up
from tpugen.compiler.interface import Compiled, Imported
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.value import in_layer, input_for
from tpugen.compiler.library.bags import bag_maxima
from tpugen.kernels.lang import sparse
from tpugen.kernels.lang.builder import KernelBuilder
from tpugen.kernels.lang.tensors import Tensor, dense_strides, dense_tensor
from tpugen.kernels.program import BUFFER_DTYPES, Program, Role
from tpugen.runtime.operands import as_array, convert


class Embedding:
    """Places the bags first, as their addresses have 32 bits. Tables may reach past 4 GiB."""

    def __init__(self, chip: Chip, ids: Any, offsets: Any, mode: str, weights: Any) -> None:
        self._lanes, self._kernel = chip.sparse.lanes, KernelBuilder(chip)
        self.inputs: dict[str, np.ndarray] = {}
        self._bags = sparse.Bags(
            self._vector("ids", ids, "int32"),
            self._vector("offsets", offsets, "int32"),
            str(mode).strip().lower(),
            None if weights is None else self._vector("weights", weights, "float32"),
        )
        (self._count,) = self._bags.offsets.shape
        if self._bags.ids.shape[0] and not self._count:
            raise InputError("there are ids, and no offsets to put them in a bag")

    def lookup(self, table: np.ndarray, pinned: int) -> Program:
        """Its output is ``sums``, with padding after the table's columns."""
        dtype = "bf16" if table.dtype == ml_dtypes.bfloat16 else "float32"
        sums = self._matrix("sums", "float32", (self._count, table.shape[1]), "state")
        rows = self._matrix("table", dtype, table, "input")
        sparse.check_table(self._kernel.chip, rows)
        pin = sparse.checked_pin(self._kernel.chip, rows, pinned)
        with self._kernel.when(self._kernel.core_id() == 0 if self._count else False):
            if pinned:
                sparse.issue_pin(self._kernel, rows, pin)
            sparse.issue_lookup(self._kernel, rows, self._bags, sums, pin)
        return self._kernel.build()

    def update(self, table: np.ndarray, gradients: Any, rate: float, squares: Any) -> Program:
        """Its outputs are ``table`` and any ``squares``, padded."""
        if table.dtype == ml_dtypes.bfloat16:
            raise InputError("SparseCores update tables of float32, not bf16")
        arrays = {"gradients": as_array("gradients", gradients), "table": table}
        arrays |= {} if squares is None else {"squares": as_array("squares", squares)}
        tensors = {}
        for name, array in arrays.items():
            shape = (self._count, table.shape[1]) if name == "gradients" else table.shape
            if array.shape != shape:
                raise InputError(f"{name} must have shape {shape}, not {array.shape}")
            role = "input" if name == "gradients" else "state"
            tensors[name] = self._matrix(name, "float32", array, role)
        sparse.check_table(self._kernel.chip, rows := tensors["table"], updated=True)
        with self._kernel.when(self._kernel.core_id() == 0 if self._count else False):
            values, state = tensors["gradients"], tensors.get("squares")
            sparse.issue_update(self._kernel, rows, self._bags, values, rate, state)
        return self._kernel.build()

    def _vector(self, name: str, value: Any, dtype: str) -> Tensor:
        array = as_array(name, value)
        # An empty list has no type of its own.
        self.inputs[name] = convert(
            name, array if array.size else array.astype(int), np.dtype(dtype)
        )
        address = self._kernel.input(name, dtype, array.shape)
        return dense_tensor(address, dtype, array.shape)

    def _matrix(
        self, name: str, dtype: str, contents: np.ndarray | tuple[int, int], role: Role
    ) -> Tensor:
        """A buffer whose rows are padded to whole vectors. Given only a shape, it holds zeros."""
        rows, columns = contents if isinstance(contents, tuple) else contents.shape
        numpy, chip = BUFFER_DTYPES[dtype], self._kernel.chip
        shape = (rows, round_up(columns, 4 * self._lanes // numpy.itemsize))
        if (size := rows * shape[1] * numpy.itemsize) > chip.hbm:
            raise InputError(f"{name} takes {size:,} bytes, and HBM has {format_bytes(chip.hbm)}")
        self.inputs[name] = padded = np.zeros(shape, numpy)
        if not isinstance(contents, tuple):
            padded[:, :columns] = convert(name, contents, numpy)
        address = self._kernel.buffer(name, dtype, shape, role)
        return Tensor(address, dtype, (rows, columns), dense_strides(shape, dtype), address)


def maxima(
    chip: Chip, table: np.ndarray, ids: Any, offsets: Any, weights: Any
) -> tuple[Compiled, dict[str, np.ndarray]]:
    """SparseCores only add. So they fetch the rows, and the vector unit compares those."""
    from tpugen.compiler.pipeline import compile_graph  # ONNX is slow to import

    if weights is not None:
        raise InputError("weights go with the mode 'sum', not 'max'")
    arrays = Embedding(chip, ids, offsets, "sum", None).inputs
    edges = np.concatenate([arrays["offsets"], [arrays["ids"].size]])
    if edges[0] or (np.diff(edges) < 0).any():
        raise InputError("the offsets must rise from 0 to at most the number of ids")
    arrays["table"] = convert("table", table, np.dtype(np.float32))

    def front_end(exact: bool) -> Imported:
        with in_layer("embedding_bag"):
            ids, offsets, table = (input_for(name, x) for name, x in arrays.items())
            return Imported(Graph({"maxima": bag_maxima(table, ids, offsets)}), arrays)

    return compile_graph(chip, front_end), arrays


def as_table(value: Any) -> np.ndarray:
    table = as_array("table", value)
    if table.ndim != 2 or not table.size:
        raise InputError(f"a table has rows and columns, not the shape {table.shape}")
    return table
