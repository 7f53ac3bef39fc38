"""Rules that add element-wise operations to a random graph."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax
from onnx.helper import np_dtype_to_tensor_dtype as onnx_type

from tpugen.testbench.graphs.bounds import (
    FUNCTION,
    STEP,
    Bounds,
    Function,
    absolute,
    corners,
    exactly,
    monotone,
    spanning,
)
from tpugen.testbench.graphs.builder import (
    BOOL,
    FLOAT,
    INT,
    INTEGERS,
    NUMBERS,
    UBYTE,
    Builder,
    need,
)
from tpugen.testbench.graphs.graph import Tensor

# The references find these from terms near 1, so their error does not shrink with the result.
_NEAR_ONE = 4 * STEP
_FUNCTIONS: dict[str, tuple[Function, Function, float]] = {
    "Exp": (np.exp, jnp.exp, 0),
    "Sqrt": (np.sqrt, jnp.sqrt, 0),
    "Reciprocal": (np.reciprocal, jnp.reciprocal, 0),
    "Log": (np.log, jnp.log, _NEAR_ONE),
    "Tanh": (np.tanh, jnp.tanh, _NEAR_ONE),
    "Erf": (np.vectorize(math.erf), lax.erf, _NEAR_ONE),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), jax.nn.sigmoid, _NEAR_ONE),
    "Softplus": (lambda x: np.logaddexp(x, 0), jax.nn.softplus, _NEAR_ONE),
    "Atan": (np.arctan, jnp.arctan, 0),
}
_STEPS = {"Neg": "negative", "Sign": "sign", "Floor": "floor", "Ceil": "ceil", "Round": "rint"}
_ARITHMETIC = {"Add": "add", "Sub": "subtract", "Mul": "multiply"}
_ARITHMETIC |= {"Max": "maximum", "Min": "minimum"}
_COMPARISONS = {"Less": "less", "Greater": "greater", "Equal": "equal"}
_COMPARISONS |= {"LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal"}


def _wrapping(function: Function, *operands: Tensor) -> Bounds:
    return exactly(function(*(x.array for x in operands)))


def _avoids_zero(x: Tensor) -> None:
    need(x.bounds.low * x.bounds.high > 1e-12)


def step(b: Builder) -> None:
    op = b.choice([*_STEPS, "Abs", "Relu", "Relu", "Clip"])
    x = b.pick([FLOAT] if op in ("Floor", "Ceil", "Round") else [FLOAT, INT])
    need(x.bounds.low > -(2**31))
    if op in _STEPS:
        b.add(op, [x], monotone(getattr(np, _STEPS[op]), x.bounds), getattr(jnp, _STEPS[op]))
    elif op == "Abs":
        b.add(op, [x], absolute(x.bounds), jnp.abs)
    elif op == "Relu":
        b.add(op, [x], monotone(lambda y: np.maximum(y, 0), x.bounds), jax.nn.relu)
    else:
        ends = np.array([b.randint(-6, 1), b.randint(2, 6)], x.dtype)
        b.add(op, [x], monotone(lambda y: y.clip(*ends), x.bounds), lambda y: y.clip(*ends), *ends)


def function(b: Builder) -> None:
    op, x = b.choice([*_FUNCTIONS, "Sin", "Cos", "Gelu"]), b.pick([FLOAT])
    if op in ("Sqrt", "Log", "Reciprocal") and not (x.bounds.low > 0).all():
        x = b.add("Abs", [x], absolute(x.bounds), jnp.abs)
        x = combine(b, "Add", x, b.given(np.array(0.5, FLOAT), constant=True))
    if op in ("Sin", "Cos"):  # whose slope is at most 1
        bounds = exactly(getattr(np, op.lower())(x.bounds.middle))
        b.add(op, [x], bounds.widened(FUNCTION, x.bounds.radius + STEP), getattr(jnp, op.lower()))
    elif op == "Gelu":  # The manual allows it 5e-4 and 5e-7, if it is at once rounded to bf16.
        share = monotone(lambda y: (1 + _FUNCTIONS["Erf"][0](y / 2**0.5)) / 2, x.bounds)
        bounds = corners(np.multiply, x.bounds, share.widened(absolute=FUNCTION))
        b.add(op, [x], bounds.widened(5e-4, 5e-7), lambda y: jax.nn.gelu(y, approximate=False))
    else:
        exact, in_jax, floor = _FUNCTIONS[op]
        b.add(op, [x], monotone(exact, x.bounds).widened(FUNCTION, floor + 1e-37), in_jax)


def combine(b: Builder, op: str, x: Tensor, y: Tensor) -> Tensor:
    exact = getattr(np, _ARITHMETIC[op])
    if x.dtype != FLOAT:
        need(op not in ("Max", "Min") or x.dtype.itemsize != 2)  # which ONNX Runtime lacks
        bounds = _wrapping(exact, x, y)
    else:
        bounds = corners(exact, x.bounds, y.bounds)
        bounds = bounds if op in ("Max", "Min") else bounds.rounded()
    return b.add(op, [x, y], bounds, getattr(jnp, _ARITHMETIC[op]))


def arithmetic(b: Builder) -> None:
    x = b.pick(NUMBERS)
    combine(b, b.choice(list(_ARITHMETIC)), *b.sample([x, b.partner(x)], 2))


def quotient(b: Builder) -> None:
    x = b.pick(NUMBERS)
    if (y := b.partner(x)).operands:
        _avoids_zero(y)
    else:
        y = b.given(np.where(y.array == 0, 3, y.array).astype(x.dtype))
    if x.dtype == FLOAT:
        b.add("Div", [x, y], corners(np.divide, x.bounds, y.bounds).widened(FUNCTION), jnp.divide)
        return
    need(FLOAT in b.types)  # the quotient is found in floats
    need(x.dtype.kind == "u" or x.bounds.low > np.iinfo(x.dtype).min)
    if b.chance(0.5):
        b.add("Div", [x, y], exactly(np.trunc(x.bounds.low / y.bounds.low)), _truncating)
    else:
        b.add("Mod", [x, y], _wrapping(np.mod, x, y), jnp.mod)


def _truncating(x: Any, y: Any) -> Any:
    return lax.div(*jnp.broadcast_arrays(x, y))


def bitwise(b: Builder) -> None:
    x, name = b.pick([*INTEGERS, BOOL]), b.choice(["and", "or", "xor", "not"])
    operands = [x] if name == "not" else [x, b.partner(x)]
    exact, in_jax = (getattr(module, f"bitwise_{name}") for module in (np, jnp))
    b.add(
        "Bitwise" * (x.dtype != BOOL) + name.title(), operands, _wrapping(exact, *operands), in_jax
    )


def shift(b: Builder) -> None:
    x, way = b.pick([UBYTE, np.dtype("uint32")]), b.choice(["left", "right"])
    by = b.given(b.partner(x).array % (8 * x.dtype.itemsize))
    exact, in_jax = (getattr(module, f"{way}_shift") for module in (np, jnp))
    b.add("BitShift", [x, by], _wrapping(exact, x, by), in_jax, direction=way.upper())


def power(b: Builder) -> None:
    x, n = b.pick([FLOAT]), b.choice([2, 3, 4, 0.5, -1, -0.5, 1.5])
    need(n in (2, 3, 4) or x.bounds.low > 0)
    bounds = monotone(lambda y: y**n, x.bounds if n == 3 else absolute(x.bounds))
    b.add("Pow", [x], bounds.widened(2 * FUNCTION), lambda y: y**n, float(n))


def comparison(b: Builder) -> Tensor:
    x, op = b.pick(NUMBERS), b.choice(list(_COMPARISONS))
    y, name = b.partner(x), _COMPARISONS[op]
    # The bounds must decide it, which for equality they do if they decide both orders.
    need(
        op != "Equal" or all(corners(f, x.bounds, y.bounds).is_exact for f in (np.less, np.greater))
    )
    bounds = corners(getattr(np, name), x.bounds, y.bounds)
    return b.add(op, [x, y], bounds, getattr(jnp, name), dtype=BOOL)


def choice(b: Builder) -> None:
    mask = comparison(b) if b.chance(0.6) else b.pick([BOOL])
    dtype = b.choice([x for x in (FLOAT, FLOAT, INT, UBYTE) if x in b.types])
    x, y = b.sample([b.operand(mask.shape, dtype), b.partner(mask, dtype)], 2)
    bounds = monotone(lambda *sides: np.where(mask.array, *sides), x.bounds, y.bounds)
    b.add("Where", [mask, x, y], bounds, jnp.where, dtype=dtype)


def cast(b: Builder) -> None:
    x = b.pick()
    to = b.choice([t for t in (*b.types, b.types[0]) if t != x.dtype])
    if to == FLOAT:
        bounds = monotone(lambda y: y.astype(FLOAT), x.bounds)
    elif x.dtype != FLOAT:
        bounds = _wrapping(lambda y: y.astype(to), x)
    elif to == BOOL:
        bounds = monotone(lambda y: y != 0, absolute(x.bounds))
    else:  # out of range, it is undefined
        bounds = monotone(np.trunc, x.bounds)
        need((np.iinfo(to).min <= bounds.low) & (bounds.high <= np.iinfo(to).max))
    b.add("Cast", [x], bounds, lambda y: y.astype(to), dtype=to, to=onnx_type(to))


def rounding(b: Builder) -> None:
    """To a narrow float and back."""
    narrow = (ml_dtypes.bfloat16, np.float16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
    x, to = b.pick([FLOAT]), np.dtype(b.choice([*narrow, narrow[0]]))
    need(x.bounds.magnitude < float(ml_dtypes.finfo(to).max))
    bounds = monotone(lambda y: y.astype(FLOAT).astype(to).astype(FLOAT), x.bounds)
    if to == np.float16:  # which a product may skip, as it rounds to bf16 itself
        bounds = spanning(bounds.low, bounds.high, x.bounds.low, x.bounds.high)

    def in_onnx(net: Any, name: str) -> str:
        return net.Cast(net.Cast(name, to=onnx_type(to)), to=onnx_type(FLOAT))

    b.add(f"Through({to})", [x], bounds, lambda y: y.astype(to).astype(FLOAT), in_onnx=in_onnx)


RULES = {step: 3, function: 3, arithmetic: 7, quotient: 1, bitwise: 1, comparison: 1, choice: 2}
RULES |= {shift: 1, power: 1, cast: 4, rounding: 1}
