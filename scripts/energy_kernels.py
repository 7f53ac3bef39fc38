"""The programs to which the energy table is fitted, and the others on which it is checked.

All have random operands: integers over their whole range, and floats from a normal distribution.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tpugen import Chip, ops
from tpugen import lang as tl
from tpugen.arch.formats import DTYPES, INT8
from tpugen.kernels.program import BUFFER_DTYPES, Program
from tpugen.runtime.embeddings import Embedding


class Kernel(NamedTuple):
    program: Program
    inputs: dict[str, Any]


class _Builder(tl.ProgramBuilder):
    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self.word = "float32" if chip.has_floats else "int32"
        self.operand = "bf16" if chip.has_floats else "int8"
        self._random, self._arrays = np.random.default_rng(0), dict[str, np.ndarray]()

    def given(self, dtype: str, *shape: int) -> tl.Tensor:
        name, kind = f"x{len(self._arrays)}", BUFFER_DTYPES[dtype]
        if kind.kind in "iu":
            self._arrays[name] = self._random.integers(0, 1 << 32, shape).astype(kind)
        else:
            self._arrays[name] = self._random.standard_normal(shape).astype(kind)
        return self.input(name, dtype, shape)

    def kernel(self) -> Kernel:
        return Kernel(self.build(), self._arrays)


def nothing(chip: Chip) -> Kernel:
    return _Builder(chip).kernel()


def matmul(chip: Chip, dtype: str, m: int, k: int, n: int) -> Kernel:
    p = _Builder(chip)
    out = p.output("y", "int32" if dtype == "int8" else "float32", (m, n))
    ops.matmul(p, p.given(dtype, m, k), p.given(dtype, k, n), out)
    return p.kernel()


def elementwise(chip: Chip, formula: Callable[[Any, Any], Any], rows: int) -> Kernel:
    p, shape = _Builder(chip), (rows, 4 * chip.size)
    x, y = p.given(p.word, *shape), p.given(p.word, *shape)
    ops.elementwise(p, formula, x, y, out=p.output("y", p.word, shape))
    return p.kernel()


def polynomial(x: Any, y: Any) -> Any:
    """It keeps the lanes busy, with little to load."""
    for _ in range(3):
        x, y = tl.maximum(x * y + x, y), y - x
    return x + y


def _lookup(chip: Chip) -> Kernel:
    random = np.random.default_rng(0)
    table = random.standard_normal((64, 8 * chip.size), np.float32)
    work = Embedding(chip, random.integers(0, 64, 96), np.arange(0, 96, 8), "sum", None)
    return Kernel(work.lookup(table, 0), dict(work.inputs))


def for_fitting(chip: Chip) -> dict[str, Kernel]:
    """Each of them works one engine, or none."""
    side, columns, kernels = chip.size, chip.columns, {"nothing": nothing(chip)}
    for dtype in {x.format: x.name for x in reversed(chip.dtypes)}.values():
        depth = chip.tile_depth(DTYPES[dtype].format)
        kernels[f"tall {dtype} matmul"] = matmul(chip, dtype, 64, 12 * depth, columns)
    kernels["flat matmul"] = matmul(chip, _Builder(chip).operand, 2, 8 * side, 3 * columns)
    kernels["sum"] = elementwise(chip, lambda x, y: x + y, 64)
    kernels["polynomial"] = elementwise(chip, polynomial, 32)
    return kernels | ({"lookup": _lookup(chip)} if chip.sparsecores else {})


def _convolution(p: _Builder) -> None:
    image, filters = p.given(p.operand, 1, 8, 8, 8), p.given(p.operand, 3, 3, 8, 8)
    ops.conv2d(p, image, filters, p.output("y", p.word, (1, 8, 8, 8)), padding=1)


def _dense(p: _Builder) -> None:
    """In int8, if the chip has it."""
    operand, word = ("int8", "int32") if INT8 in p.chip.rates else (p.operand, p.word)
    x, weights = p.given(operand, 45, 50), p.given(operand, 50, 22)
    out, bias = p.output("y", word, (45, 22)), p.given(word, 1, 22)
    ops.matmul(p, x, weights, out, epilogue=lambda y, b: tl.maximum(y + b, 0), extras=[bias])


def _pooling(p: _Builder) -> None:
    ops.pool2d(p, "max", p.given("int8", 1, 12, 12, 8), 2, p.output("y", "int8", (1, 6, 6, 8)))


def _transpose(p: _Builder) -> None:
    ops.transpose(p, p.given(p.word, 32, 24), p.output("y", p.word, (24, 32)))


def _row_sums(p: _Builder) -> None:
    ops.reduce(p, "sum", p.given(p.word, 48, 40), out=p.output("y", p.word, (48,)))


def _attention(p: _Builder) -> None:
    q, k, v = (p.given("bf16", 1, 24, 16) for _ in range(3))
    ops.attention(p, q, k, v, p.output("y", "float32", (1, 24, 16)))


def _layer_norm(p: _Builder) -> None:
    x, scale, bias = p.given("float32", 16, 32), p.given("float32", 32), p.given("float32", 32)
    ops.layer_norm(p, x, scale, bias, p.output("y", "float32", (16, 32)))


def _gelu(p: _Builder) -> None:
    ops.gelu(p, p.given("float32", 16, 32), p.output("y", "float32", (16, 32)))


def for_checking(chip: Chip) -> dict[str, Kernel]:
    """Five kernels of the library, none of which is among those for fitting."""
    bodies = {"convolution": _convolution, "dense layer": _dense}
    if chip.has_floats:
        bodies |= {"attention": _attention, "layer norm": _layer_norm, "GELU": _gelu}
    else:
        bodies |= {"max pooling": _pooling, "transpose": _transpose, "row sums": _row_sums}
    kernels = {}
    for name, body in bodies.items():
        body(p := _Builder(chip))
        kernels[name] = p.kernel()
    return kernels
