"""``torch.cond`` and ``torch.while_loop``."""

from collections.abc import Callable, Sequence
from typing import Any

from tpugen.compiler.frontends.aten.registry import Context, dtype_of, operator
from tpugen.compiler.ir.control import Outcome, Pass, choose, repeat
from tpugen.compiler.ir.value import Value, constant

_Graph = Callable[..., Any]


def _tensor(x: Value | int) -> Value:
    return x if isinstance(x, Value) else constant(x)


@operator("cond", moves=True)
def cond(c: Context, test: Value | bool, yes: _Graph, no: _Graph, operands: Sequence[Any]) -> Any:
    return choose(_tensor(test), lambda: yes(*operands), lambda: no(*operands))


@operator("while_loop", moves=True)
def while_loop(
    c: Context, test: _Graph, body: _Graph, initial: Sequence[Any], others: Sequence[Any]
) -> list[Value]:
    types = [dtype_of(x.dtype) if hasattr(x, "dtype") else "int64" for x in c.result]
    start = [_tensor(x).astype(dtype) for x, dtype in zip(initial, types, strict=True)]

    def holds(values: Sequence[Value]) -> Value:
        result = test(*values, *others)
        return _tensor(result[0] if isinstance(result, Sequence) else result)

    def step(now: Pass, *carried: Value) -> Outcome:
        later = [_tensor(x) for x in body(*carried, *others)]
        return Outcome(later, again=holds(later))

    return repeat(step, start, first=holds(start))
