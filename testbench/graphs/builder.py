"""What the rules of a random graph draw from, and add to."""

import random
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tpugen.arch.chip import Chip
from tpugen.arch.formats import INT8
from tpugen.testbench.graphs.bounds import Bounds, Function, exactly
from tpugen.testbench.graphs.graph import CONSTANT, INPUT, Tensor

FLOAT, INT, BYTE, UBYTE, BOOL = map(np.dtype, ("float32", "int32", "int8", "uint8", "bool"))
INTEGERS = (INT, BYTE, UBYTE, *map(np.dtype, ("int16", "uint16", "uint32")))
NUMBERS = (FLOAT, *INTEGERS)
ALL = (*NUMBERS, BOOL)
_MOST_ELEMENTS, _LARGEST_FLOAT = 4000, 1e6
_VAGUEST = 0.05  # the mean radius of a result's bounds, over its mean magnitude


class Unfit(Exception):
    """The rule does not go with what it drew, and another is tried."""


def need(condition: Any) -> None:
    if not np.all(condition):
        raise Unfit


class Builder(random.Random):
    """Half of all graphs have small whole numbers for floats, so that most results are exact."""

    def __init__(self, chip: Chip, seed: int) -> None:
        super().__init__(seed)
        self.numpy, self.tensors = np.random.default_rng(self.getrandbits(64)), list[Tensor]()
        self.types = [x for x in ALL if chip.has_floats or x != FLOAT]
        self.multiplies_bytes = INT8 in chip.rates
        self.highest, self._whole = chip.has_floats and self.chance(0.25), self.chance(0.5)
        self._favourite = self.choice(self.types) if self.chance(0.5) else self.types[0]
        n = chip.size
        vectors, ragged = [n, 2 * n, 4 * n, 5 * n], [1, 1, 2, 3, n - 1, n + 1, 2 * n + 1, 37]
        self._extents = self.choice([vectors, ragged, vectors + ragged, [*ragged, 130, 257]])

    def chance(self, share: float) -> bool:
        return self.random() < share

    def extent(self) -> int:
        return self.choice(self._extents)

    def pick(self, types: Sequence[np.dtype] = ALL, ranks: Sequence[int] = range(7)) -> Tensor:
        """Most often a recent tensor, so that chains grow, and sometimes a new input."""
        need(bool(types := [x for x in types if x in self.types]))
        known = [x for x in self.tensors if x.dtype in types and x.rank in ranks]
        need(known or not self.tensors or self.chance(0.1))
        if known and self.chance(0.95):
            return self.choice(known[-1:] * 2 * len(known) + known[-3:] * 2 + known)
        rank = self.choice([n for n in (1, 2, 2, 3, 3, 4) if n in ranks])
        dtype = self._favourite if self._favourite in types else self.choice(types)
        return self.fresh([self.extent() for _ in range(rank)], dtype, constant=False)

    def operand(self, shape: Sequence[int], dtype: np.dtype) -> Tensor:
        known = [x for x in self.tensors if (x.shape, x.dtype) == (tuple(shape), dtype)]
        return self.choice(known) if known and self.chance(0.7) else self.fresh(shape, dtype)

    def partner(self, x: Tensor, dtype: np.dtype | None = None) -> Tensor:
        """A tensor that broadcasts with ``x``, in either direction."""
        shape = [self.choice([n, n, 1] if n > 1 else [1, 1, 3]) for n in x.shape]
        shape = self.choice([x.shape, shape, shape[self.randint(0, x.rank) :]])
        return self.operand(shape, dtype or x.dtype)

    def fresh(self, shape: Sequence[int], dtype: np.dtype, constant: bool | None = None) -> Tensor:
        need(prod(shape) <= _MOST_ELEMENTS)
        if dtype == FLOAT:
            values = self.numpy.normal(size=shape)
            values = np.rint(2 * values) + 0 if self._whole else values
        elif dtype == BOOL or self.chance(0.5):
            values = self.numpy.integers(-4 * (dtype.kind == "i"), 2 if dtype == BOOL else 5, shape)
        else:
            values = self.numpy.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        return self.given(np.asarray(values).astype(dtype), constant)

    def given(self, values: np.ndarray, constant: bool | None = None) -> Tensor:
        constant = self.chance(0.5) if constant is None else constant
        return Tensor(CONSTANT if constant else INPUT, values.dtype, exactly(values))

    def add(
        self,
        op: str,
        operands: Sequence[Tensor],
        bounds: Bounds,
        in_jax: Function,
        *more: Any,
        dtype: np.dtype | None = None,
        in_onnx: Callable[..., str] | None = None,
        **attributes: Any,
    ) -> Tensor:
        """Unless it is told how, ONNX has the node ``op``, with ``more`` operands as constants.

        A result is refused if its bounds are so wide that a wrong one might pass.
        """
        dtype = dtype or operands[0].dtype
        need(0 < bounds.low.size <= _MOST_ELEMENTS and bounds.low.ndim < 6)
        if dtype == FLOAT:
            need(bounds.magnitude < _LARGEST_FLOAT)
            need(bounds.radius.mean() <= _VAGUEST * bounds.magnitude.mean())
        else:
            need(bounds.is_exact)

        def node(net: Any, *names: str) -> str:
            return getattr(net, op)(*names, *more, **attributes)

        details = [
            *(np.asarray(x).tolist() for x in more),
            *map("{0[0]}={0[1]}".format, attributes.items()),
        ]
        label = op + f"({', '.join(map(str, details))})" * bool(details)
        result = Tensor(label, dtype, bounds, operands, in_onnx or node, in_jax)
        self.tensors += [x for x in operands if x.label == INPUT and x not in self.tensors]
        self.tensors.append(result)
        return result
