"""Floats as a chip without any holds them: sums of integers, each times a constant scale.

Scales and offsets are constants, so arithmetic on them is free. The chip works only when a value
is asked for ``in_units``, or ``rounded``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tpugen.compiler.ir.operations import Cast, Elementwise, Op
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.value import Value, constant, make

_RANGE = 1 << 30
_MOST_ERROR = 1 / 32  # of a quantisation's step
_SLIGHT = 2.0**-13  # likewise: as much as the floats' own rounding may move a large sum


def in_shape(op: Elementwise, x: Value, *others: Any) -> Value:
    """As ``apply``, but in the shape of ``x``, in which the floats would have joined one kernel."""
    rest = (y if isinstance(y, Value) else constant(compact(y), "int32") for y in others)
    return make(op, [y.broadcast(x.shape).compact() for y in (x, *rest)]).broadcast(x.shape)


def compact(x: Any) -> np.ndarray:
    x = np.asarray(x)
    for axis in range(x.ndim):
        first = x.take([0], axis)
        x = first if (x == first).all() else x
    return x


def unit_for(bound: float) -> float:
    """The finest power of two in which ``bound`` fits."""
    return 2.0 ** (np.frexp(max(bound, 1e-20))[1] - 30)


class Term(NamedTuple):
    """``whole`` is integers of any type, no larger than ``most``."""

    whole: Value
    most: float
    scale: np.ndarray

    @property
    def wide(self) -> Value:
        return self.whole if self.whole.dtype == "int32" else in_shape(Cast("int32"), self.whole)

    def times(self, ratio: np.ndarray) -> Value:
        """Rounded. One shift serves all channels: it is exact enough for the largest."""
        if np.abs(ratio - 1).max() * self.most <= _SLIGHT:
            return self.wide
        shift = np.clip(30 - np.frexp(np.abs(ratio).max())[1], 0, 62)
        return in_shape(Op.REQUANTIZE, self.wide, np.rint(np.ldexp(ratio, shift)), shift)


@dataclass(frozen=True)
class Fixed:
    """A constant has no ``terms``.

    ``error`` is the most that fixed point has cost so far, and ``step`` the coarsest step of the
    quantisations that it comes from. If it is ``padded``, a low number is minus infinity.
    """

    shape: Shape
    terms: tuple[Term, ...]
    offset: np.ndarray
    error: float = 0
    step: float = 0
    padded: bool = False

    @classmethod
    def of(cls, whole: Value, most: float, unit: float = 1.0) -> "Fixed":
        term = Term(whole, most, np.asarray(unit, np.float64))
        return cls(whole.shape, (term,), np.zeros(()), step=unit)

    @classmethod
    def after(
        cls, whole: Value, bound: float, unit: float, operands: Sequence["Fixed"], times: float = 1
    ) -> "Fixed":
        """The result of an operation on ``operands`` in that ``unit``, each so many ``times``."""
        error = sum(x.error + unit * max(len(x.terms), 1) for x in operands) * times
        return replace(
            cls.of(whole, bound / unit, unit), error=error, step=max(x.step for x in operands)
        )

    @property
    def bound(self) -> float:
        offset = np.abs(self.offset)
        varying = sum(x.most * np.abs(x.scale).max() for x in self.terms)
        return varying + offset.max(initial=0, where=offset < np.inf)

    @property
    def uniform(self) -> Term | None:
        """Its one term, if it has one scale and one offset throughout."""
        plain = len(self.terms) == 1 and self.terms[0].scale.size == self.offset.size == 1
        return self.terms[0] if plain and self.terms[0].scale and not self.padded else None

    @property
    def own_step(self) -> float | None:
        """Its scale, if it is exactly a small whole number of those, as when just dequantised."""
        if self.error or len(self.terms) != 1 or (scale := self.terms[0].scale).size > 1:
            return None
        if not (size := abs(scale.item())):
            return None
        steps = self.offset / size
        return size if self.bound < 2**15 * size and np.allclose(steps, np.rint(steps)) else None

    def through(self, view: Value) -> "Fixed":
        def seen(x: np.ndarray) -> np.ndarray:
            if x.min() == x.max():
                return np.asarray(x.max())
            return view.of_array(np.broadcast_to(x, view.node.shape))

        terms = tuple(Term(view.onto(x.whole), x.most, seen(x.scale)) for x in self.terms)
        return replace(self, shape=view.shape, terms=terms, offset=seen(self.offset))

    def broadcast(self, shape: Shape) -> "Fixed":
        terms = tuple(x._replace(whole=x.whole.broadcast(shape)) for x in self.terms)
        return replace(self, shape=shape, terms=terms)

    def scaled(self, factor: np.ndarray) -> "Fixed":
        most, terms = np.abs(factor).max(), (x._replace(scale=x.scale * factor) for x in self.terms)
        return Fixed(
            self.shape, tuple(terms), self.offset * factor, self.error * most, self.step * most
        )

    def plus(self, other: "Fixed") -> "Fixed":
        """Of the same shape. A longer sum is worked out first, lest each of its readers do it."""
        a, b = (x.single if self.terms and other.terms else x for x in (self, other))
        error, coarsest = a.error + b.error, max(a.step, b.step)
        return Fixed(a.shape, a.terms + b.terms, a.offset + b.offset, error, coarsest)

    @property
    def single(self) -> "Fixed":
        """With one term."""
        if len(self.terms) == 1:
            return self
        unit = unit_for(self.bound)
        return Fixed.after(self.in_units(unit), self.bound, unit, [self])

    def in_units(self, unit: float) -> Value:
        """The newest term is added last, as all else can be ready for it."""
        offset = compact(np.rint(self.offset / unit).clip(-_RANGE, _RANGE))
        terms = sorted(self.terms, key=lambda x: x.whole.node.serial)
        parts = [x.times(compact(x.scale / unit)) for x in terms]
        if not parts or offset.any():
            parts.insert(1, constant(offset, "int32").broadcast(self.shape))
        return reduce(partial(in_shape, Op.ADD), parts)

    def rounded(self) -> Value | None:
        """To the nearest integer, unless fixed point has cost too much for that."""
        unit = unit_for(self.bound)
        if self.error + unit * len(self.terms) > _MOST_ERROR:
            return None
        if len(self.terms) == 1 and (term := self._with_offset_inside()):
            return term.times(compact(term.scale))
        return in_shape(Op.REQUANTIZE, self.in_units(unit), 1, min(-int(np.log2(unit)), 62))

    def _with_offset_inside(self) -> Term | None:
        """Its term with the offset added to the integers, as a quantised model's bias can be."""
        (term,), offset = self.terms, compact(self.offset)
        scale = compact(term.scale)
        steps = np.rint(offset / np.where(scale, scale, np.inf))
        most = term.most + np.abs(steps).max()
        if most >= 2 * _RANGE or np.abs(steps * scale - offset).max() > _SLIGHT:
            return None
        return Term(in_shape(Op.ADD, term.wide, steps) if steps.any() else term.whole, most, scale)
