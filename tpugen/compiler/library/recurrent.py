"""Recurrent layers. The inputs of all steps are projected at once, and the rest is a loop."""

from collections.abc import Callable, Sequence

from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.control import Outcome, Pass, repeat
from tpugen.compiler.ir.types import require
from tpugen.compiler.ir.value import Value
from tpugen.compiler.library.indexing import iota

# Takes a step's projected input and the states, and gives the new ones. The first is the output.
Cell = Callable[..., Sequence[Value]]


def gates(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [x[..., n * width : (n + 1) * width] for n in range(count)]


def recur(
    cell: Cell,
    projected: Value,
    states: Sequence[Value],
    *,
    lengths: Value | None = None,
    reverse: bool = False,
) -> list[Value]:
    """The outputs, as (steps, batch, width), and then the last states.

    Past a sequence's length, its states stay as they are and its outputs are zero.
    """
    steps, way = projected.shape[0], slice(None, None, -1 if reverse else 1)
    require(steps, "a sequence needs a step")
    live = lengths and iota([steps, 1, 1], 0) < lengths.astype("int32")[:, None]

    def body(step: Pass, *old: Value) -> Outcome:
        new = cell(step.item(projected[way]), *old)
        if not live:
            return Outcome(new, new[:1])
        due = step.item(live[way])
        kept = [f.where(due, x, y) for x, y in zip(new, old, strict=True)]
        return Outcome(kept, [f.where(due, new[0], 0)])

    *last, outputs = repeat(body, states, most=steps)
    return [outputs[way], *last]
