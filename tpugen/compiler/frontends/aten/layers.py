"""Products of matrices, attention, and the LSTM."""

from typing import Any

import numpy as np

from tpugen.compiler.frontends.aten.registry import Context, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.control import Outcome, Pass, repeat
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import concatenate, reduce
from tpugen.compiler.ir.types import Unsupported
from tpugen.compiler.ir.value import Value, constant, filled
from tpugen.compiler.library.activations import sigmoid, tanh
from tpugen.compiler.library.axes import log_sum_exp
from tpugen.compiler.library.indexing import iota
from tpugen.compiler.library.products import matmul
from tpugen.compiler.library.recurrent import gates, recur

_LSTM = 2  # among oneDNN's kinds of recurrent layer


@operator("mm bmm")
def mm(c: Context, a: Value, b: Value) -> Value:
    return matmul(a, b)


@operator("addmm")
def addmm(c: Context, addend: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    return matmul(a, b) * alpha + (addend * beta if beta else 0)


def _grouped(x: Value, heads: int) -> Value:
    """Keys or values, once for each head of the queries."""
    batch, own, *rest = x.shape
    return x[:, :, None].broadcast([batch, own, heads // own, *rest]).reshape(batch, heads, *rest)


def _scale(q: Value, given: float | None) -> float:
    return q.shape[-1] ** -0.5 if given is None else given


def _scores(q: Value, k: Value, mask: Value | None, scale: float, *, causal: bool) -> Value:
    scores = matmul(q, _grouped(k, q.shape[1]).move(-1, -2)) * scale + (mask or 0)
    ahead = iota(scores.shape[-2:], 1) > iota(scores.shape[-2:], 0)
    return scores + f.where(ahead, -np.inf, 0) if causal else scores


@operator("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    c: Context,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    """A query that sees no key gives zeros."""
    scores = _scores(q, k, attn_mask, _scale(q, scale), causal=is_causal)
    weights = f.softmax(scores, -1)
    weights = f.where(f.is_nan(weights), 0, weights) if attn_mask else weights
    return [matmul(weights, _grouped(v, q.shape[1])), log_sum_exp(scores, [-1])[..., 0]]


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    c: Context,
    gradient: Value,
    q: Value,
    k: Value,
    v: Value,
    out: Value,
    log_sums: Value,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    scale, heads = _scale(q, scale), q.shape[1]
    log_sums = f.where(log_sums.equals(-np.inf), 0, log_sums)[..., None]
    weights = f.quick_exp(_scores(q, k, attn_mask, scale, causal=is_causal) - log_sums)
    of_weights = matmul(gradient, _grouped(v, heads).move(-1, -2))
    of_scores = weights * (of_weights - reduce(Combine.SUM, of_weights * weights, [-1])) * scale

    def shared(by: Value, x: Value, like: Value) -> Value:
        each = matmul(by.move(-1, -2), x).reshape(
            *like.shape[:2], heads // like.shape[1], *like.shape[2:]
        )
        return reduce(Combine.SUM, each, [2]).reshape(*like.shape)

    return [
        matmul(of_scores, _grouped(k, heads)),
        shared(of_scores, q, k),
        shared(weights, gradient, v),
    ]


def _opened(sums: Value) -> list[Value]:
    taking, keeping, new, giving = gates(sums, 4)
    return [sigmoid(taking), sigmoid(keeping), tanh(new), sigmoid(giving)]


@operator("mkldnn_rnn_layer")
def lstm(c: Context, x: Value, w: Value, r: Value, *others: Any) -> list[Value]:
    """PyTorch traces one direction of an LSTM's layer as this. It unrolls a GRU."""
    w_bias, r_bias, h, memory, reverse, _, kind, width, _, has_biases, *_ = others
    if kind != _LSTM:
        raise Unsupported("but as an LSTM")

    def cell(x: Value, h: Value, memory: Value) -> list[Value]:
        taken, kept, new, given = _opened(matmul(h, r.move(0, 1)) + x)
        memory = kept * memory + taken * new
        return [given * tanh(memory), memory]

    projected = matmul(x, w.move(0, 1)) + (w_bias + r_bias if has_biases else 0)
    states = [y.reshape(x.shape[1], width) for y in (h, memory)]
    y, *last = recur(cell, projected, states, reverse=reverse)
    return [y, *(z.reshape(*h.shape) for z in last), constant([], "uint8")]


@operator("mkldnn_rnn_layer_backward")
def lstm_backward(c: Context, x: Value, w: Value, r: Value, *others: Any) -> list[Value]:
    """All gates follow at once from the outputs. One loop finds the memories, and one goes back."""
    w_bias, r_bias, h, memory, y, _, _, of_y, of_h, of_memory, reverse, _, _, _, has_biases, *_ = (
        others
    )
    (steps, batch, width), way = y.shape, slice(None, None, -1 if reverse else 1)
    zeros = filled(0, "float32", (batch, width))
    first_h, first_memory, *last = (
        z.reshape(batch, width) if z else zeros for z in (h, memory, of_h, of_memory)
    )
    x, before = x[way], concatenate([first_h[None], y[way][:-1]], 0)
    sums = matmul(x, w.move(0, 1)) + matmul(before, r.move(0, 1))
    taken, kept, new, given = _opened(sums + (w_bias + r_bias if has_biases else 0))

    def remember(now: Pass, old: Value) -> Outcome:
        return Outcome([now.item(kept) * old + now.item(taken * new)], [old])

    _, olds = repeat(remember, [first_memory], most=steps)
    squashed = tanh(kept * olds + taken * new)
    slopes = new * taken * (1 - taken), olds * kept * (1 - kept), taken * (1 - new * new)
    slopes = concatenate([*slopes, squashed * given * (1 - given)], -1)
    each = slopes, given * (1 - squashed * squashed), kept, (of_y or zeros).broadcast(y.shape)[way]

    def back(now: Pass, of_h: Value, of_memory: Value) -> Outcome:
        slope, through, kept, own = (now.item(z[::-1]) for z in each)
        of_memory += (of_h := of_h + own) * through
        of_sums = concatenate([of_memory, of_memory, of_memory, of_h], -1) * slope
        return Outcome([matmul(of_sums, r), of_memory * kept], [of_sums])

    *of_first, of_sums = repeat(back, last, most=steps)
    rows = (of_sums := of_sums[::-1]).reshape(steps * batch, 4 * width).move(0, 1)
    of_weights = (matmul(rows, z.reshape(steps * batch, z.shape[2])) for z in (x, before))
    of_bias = reduce(Combine.SUM, rows, [1])[:, 0]
    return [
        matmul(of_sums, w)[way],
        *of_weights,
        of_bias,
        of_bias,
        *(z.reshape(*h.shape) for z in of_first),
    ]
