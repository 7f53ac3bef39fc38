"""RNN, GRU and LSTM."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tpugen.compiler.frontends.onnx.registry import Context, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.structure import concatenate
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, filled
from tpugen.compiler.library.activations import (
    elu,
    hard_sigmoid,
    leaky_relu,
    relu,
    sigmoid,
    softplus,
    softsign,
    tanh,
)
from tpugen.compiler.library.products import matmul
from tpugen.compiler.library.recurrent import Cell, gates, recur

_Activation = Callable[[Value], Value]
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "softsign": softsign,
    "softplus": softplus,
    "leakyrelu": lambda x, alpha=0.01: leaky_relu(x, alpha),
    "thresholdedrelu": lambda x, alpha=1.0: f.where(x > alpha, x, 0),
    "elu": lambda x, alpha=1.0: elu(x, alpha),
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: tanh(x * beta) * alpha,
    "hardsigmoid": lambda x, alpha=0.2, beta=0.5: hard_sigmoid(x, alpha, beta),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def activation(name: str, alphas: list[float], betas: list[float]) -> _Activation:
    """It takes the settings that it needs off the lists."""
    if (function := _ACTIVATIONS.get(name.lower())) is None:
        raise Unsupported(f"the activation {name}")
    takes = inspect.signature(function).parameters
    given = {key: x.pop(0) for key, x in (("alpha", alphas), ("beta", betas)) if x and key in takes}
    return partial(function, **given)


def _layer(
    make_cell: Callable[..., tuple[Cell, Value]],
    defaults: Sequence[str],
    x: Value,
    weights: tuple[Value, Value, Value | None],
    lengths: Value | None,
    initial: Sequence[Value | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    **others: Any,
) -> list[Value]:
    """``make_cell`` gives the cell of a direction, and what to add to its projected inputs."""
    if others:
        raise Unsupported(f"the attribute {min(others)}")
    require(direction in _DIRECTIONS, f"there is no direction {direction!r}")
    (w, r, biases), x, each = weights, x.move(layout, 0), len(defaults)
    alphas, betas, results = list(activation_alpha), list(activation_beta), []
    biases = biases or filled(0, x.dtype, (w.shape[0], 2 * w.shape[1]))
    zeros = filled(0, x.dtype, (x.shape[1], r.shape[2]))

    def bounded(y: Value) -> Value:
        return y if clip is None else f.minimum(f.maximum(y, -clip), clip)

    for way, reverse in enumerate(_DIRECTIONS[direction]):
        names = activations[way * each : (way + 1) * each] or defaults
        functions = [activation(name, alphas, betas) for name in names]
        cell, bias = make_cell(way, r[way].move(0, 1), *gates(biases[way], 2), bounded, *functions)
        states = [y.along(layout, way) if y else zeros for y in initial]
        projected = matmul(x, w[way].move(0, 1)) + bias
        results.append(recur(cell, projected, states, lengths=lengths, reverse=reverse))
    y, *last = (concatenate([z[None] for z in both], 0) for both in zip(*results, strict=True))
    return [y.transpose(2, 1, 0, 3) if layout else y.move(0, 1), *(z.move(0, layout) for z in last)]


@operator("RNN")
def rnn(
    c: Context,
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    **settings: Any,
) -> list[Value]:
    def make_cell(
        way: int, r: Value, w_bias: Value, r_bias: Value, bounded: _Activation, first: _Activation
    ) -> tuple[Cell, Value]:
        return lambda x, h: [first(bounded(matmul(h, r) + x))], w_bias + r_bias

    return _layer(make_cell, ["tanh"], x, (w, r, biases), lengths, [h], **settings)


@operator("GRU")
def gru(
    c: Context,
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    linear_before_reset: int = 0,
    **settings: Any,
) -> list[Value]:
    def make_cell(
        way: int,
        r: Value,
        w_bias: Value,
        r_bias: Value,
        bounded: _Activation,
        *functions: _Activation,
    ) -> tuple[Cell, Value]:
        (gate, squash), split = functions, 2 * r.shape[0]

        def cell(x: Value, h: Value) -> list[Value]:
            sums = matmul(h, r[:, :split]) + r_bias[:split] + x[:, :split]
            update, reset = gates(gate(bounded(sums)), 2)
            own = matmul(h if linear_before_reset else h * reset, r[:, split:]) + r_bias[split:]
            new = squash(bounded((own * reset if linear_before_reset else own) + x[:, split:]))
            return [new + update * (h - new)]

        return cell, w_bias

    return _layer(make_cell, ["sigmoid", "tanh"], x, (w, r, biases), lengths, [h], **settings)


@operator("LSTM")
def lstm(
    c: Context,
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    input_forget: int = 0,
    **settings: Any,
) -> list[Value]:
    def make_cell(
        way: int,
        r: Value,
        w_bias: Value,
        r_bias: Value,
        bounded: _Activation,
        *functions: _Activation,
    ) -> tuple[Cell, Value]:
        gate, squash, finish = functions

        def opened(sums: Value, number: int, memory: Value) -> Value:
            seen = gates(peepholes[way], 3)[number] * memory if peepholes else 0
            return gate(bounded(sums + seen))

        def cell(x: Value, h: Value, memory: Value) -> list[Value]:
            taking, giving, keeping, new = gates(matmul(h, r) + x, 4)
            taken = opened(taking, 0, memory)
            kept = 1 - taken if input_forget else opened(keeping, 2, memory)
            memory = kept * memory + taken * squash(bounded(new))
            return [opened(giving, 1, memory) * finish(memory), memory]

        return cell, w_bias + r_bias

    defaults = ["sigmoid", "tanh", "tanh"]
    return _layer(make_cell, defaults, x, (w, r, biases), lengths, [h, memory], **settings)
