"""Picks the next token from its logits."""

import numpy as np

from tpugen.compiler.frontends.hub.shares import Share
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.control import Outcome, Pass, choose, repeat
from tpugen.compiler.ir.operations import Combine, Op
from tpugen.compiler.ir.structure import reduce
from tpugen.compiler.ir.types import LARGEST_INT32, SIGN_BIT
from tpugen.compiler.ir.value import Value, apply, constant, filled, positions
from tpugen.compiler.library.sorting import total_order


def _over_lines(how: Combine, x: Value) -> Value:
    return reduce(how, reduce(how, x, [2]), [1])


def _kth_highest(keys: Value, k: Value) -> Value:
    """It is found a bit at a time, from the top."""

    def body(_: Pass, found: Value, bit: Value) -> Outcome:
        above = _over_lines(Combine.SUM, (keys >= found + bit).astype("int32"))
        found = f.where(above >= k, found + bit, found)
        return Outcome([found, (bit >> 1) & LARGEST_INT32])

    return repeat(body, [filled(SIGN_BIT, "int32", k.shape)] * 2, most=32)[0]


def _gumbel(counter: Value, seed: Value) -> Value:
    """With this added, each logit is the highest as often as the softmax says."""
    uniform = ((apply(Op.RANDOM, counter, seed) & 0x7F_FFFF).astype("float32") + 0.5) * 2.0**-23
    return -f.log(-f.log(uniform))


def pick(
    share: Share, logits: Value, position: Value, temperature: Value, top_k: Value, seed: Value
) -> Value:
    """Each of the others has a number for each row. A ``temperature`` of 0 takes the highest.

    Logits past the vocabulary do not count. If a row has a NaN, it gets no token of it.
    """
    rows, lines = logits.shape[0], (logits.shape[1] // share.line, share.line)
    ids = constant(positions(logits.shape[1]).reshape(lines))
    scores = f.where(ids < share.model.shape.vocabulary, logits.reshape(rows, *lines), -np.inf)
    position, temperature, top_k, seed = (
        x[:, None, None] for x in (position, temperature, top_k, seed)
    )

    def highest(x: Value) -> list[Value]:
        found = f.where(x.equals(_over_lines(Combine.MAX, x)), ids, LARGEST_INT32)
        return [_over_lines(Combine.MIN, found).reshape(rows)]

    def drawn() -> list[Value]:
        keys, noise = total_order(scores), _gumbel(ids, apply(Op.RANDOM, position, seed))
        likely = f.where(keys >= _kth_highest(keys, top_k), scores + noise * temperature, -np.inf)
        return highest(f.where(temperature > 0, likely, scores))

    if not share.chip.random:
        return highest(scores)[0]
    return choose(reduce(Combine.MAX, temperature, [0]) > 0, drawn, lambda: highest(scores))[0]
