"""If, Loop and Scan."""

from collections.abc import Sequence

from tpugen.compiler.frontends.onnx.registry import Context, Subgraph, axis_of, operator
from tpugen.compiler.ir.control import Outcome, Pass, choose, repeat
from tpugen.compiler.ir.structure import concatenate
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, constant

_MOST_UNROLLED = 64
_MOST_PASSES = (1 << 31) - 1


@operator("If")
def if_(c: Context, condition: Value, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    if c.unrolls and c.knows(condition):
        condition = constant(c.static(condition))
    c.has_control |= not condition.is_constant
    return choose(condition, then_branch, else_branch)


def _unrolled(
    c: Context, body: Subgraph, most: int, going: Value, carried: Sequence[Value]
) -> list[Value]:
    """For a loop whose shapes change."""
    passes, count = list[list[Value]](), len(carried)
    while len(passes) < most and c.static(going).item():
        if len(passes) == _MOST_UNROLLED:
            raise Unsupported(f"shapes that change, for over {_MOST_UNROLLED} passes")
        going, *results = body(constant(len(passes), "int64"), constant(True), *carried)
        carried = results[:count]
        passes.append([x[None] for x in results[count:]])
    return [*carried, *(concatenate(each, 0) for each in zip(*passes, strict=True))]


@operator("Loop")
def loop(
    c: Context, limit: Value | None, going: Value | None = None, *initial: Value, body: Subgraph
) -> list[Value]:
    """Outputs with an item for each pass need the number of passes now, as it is their shape."""
    going, stacks = going or constant(True), c.outputs > len(initial)
    known = limit and (limit.is_constant or stacks or (c.unrolls and c.knows(limit)))
    most = c.static(limit).item() if limit and known else _MOST_PASSES
    if c.unrolls and c.knows(going) and most > 0 and (stacks or most <= _MOST_UNROLLED):
        return _unrolled(c, body, most, going, initial)
    if stacks:
        most, going = most * c.static(going).item(), constant(True)
    bound = limit.astype("int32").reshape() if limit and not known else None

    def step(now: Pass, *carried: Value) -> Outcome:
        again, *results = body(now.number.astype("int64"), constant(True), *carried)
        again = again & (now.number + 1 < bound) if bound else again
        return Outcome(results[: len(initial)], results[len(initial) :] if stacks else (), again)

    c.has_control = True
    first = going & (bound > 0) if bound else going
    results = repeat(step, initial, most=max(most, 1) if most < _MOST_PASSES else None, first=first)
    return results if most > 0 else [*initial, *(x[:0] for x in results[len(initial) :])]


@operator("Scan")
def scan(
    c: Context,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    if c.opset < 9:
        raise Unsupported("as it was before opset 9")
    count = len(inputs) - num_scan_inputs

    def setting(given: Sequence[int], number: int) -> int:
        return given[number] if given else 0

    def turned(x: Value, directions: Sequence[int], number: int) -> Value:
        return x[::-1] if setting(directions, number) else x

    sequences = [
        turned(x.move(axis_of(x, setting(scan_input_axes, n)), 0), scan_input_directions, n)
        for n, x in enumerate(inputs[count:])
    ]
    lengths = {x.shape[0] for x in sequences}
    require(len(lengths) == 1 and 0 not in lengths, "its sequences need one length, from 1 up")

    def step(now: Pass, *carried: Value) -> Outcome:
        results = body(*carried, *map(now.item, sequences))
        return Outcome(results[:count], results[count:])

    results = repeat(step, inputs[:count], most=lengths.pop())
    return results[:count] + [
        turned(x, scan_output_directions, n).move(0, axis_of(x, setting(scan_output_axes, n)))
        for n, x in enumerate(results[count:])
    ]
