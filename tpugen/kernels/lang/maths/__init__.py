"""The one maths library, which the kernel language and the compiler share.

Each function is a formula of the vector unit's operations, on float32.
"""

from collections.abc import Callable
from functools import cache

from tpugen.arch.functions import Accuracy, Function
from tpugen.kernels.lang.arrays import Array, lift, post_order, promote
from tpugen.kernels.lang.maths import circular, elementary, exact

# The last bit of an operand can move these by a whole step.
ROUNDINGS = (Function.FLOOR, Function.CEIL, Function.NEAREST)
# At the highest precision these are exact, whatever reads them.
EXACT_IF_ASKED = (Function.DIVIDE, Function.SQRT, Function.POWER)

_Formulas = dict[Function, Callable[..., Array]]
_CLOSE: _Formulas = {x: getattr(circular, x, None) or getattr(elementary, x) for x in Function}
_FORMULAS: dict[Accuracy, _Formulas] = {
    Accuracy.CLOSE: _CLOSE,
    Accuracy.QUICK: _CLOSE
    | {
        Function.DIVIDE: elementary.quick_divide,
        Function.TANH: elementary.quick_tanh,
        Function.ERF: elementary.quick_erf,
    },
    Accuracy.EXACT: _CLOSE
    | {
        Function.DIVIDE: exact.divide,
        Function.POWER: exact.power,
        Function.SQRT: exact.sqrt,
        Function.EXP: exact.exp,
        Function.LOG: exact.log,
    },
}


def formula(function: Function, accuracy: Accuracy, *operands: Array) -> Array:
    return _FORMULAS[accuracy][function](*promote(*operands, as_float=True)[0])


@cache
def operations(function: Function, accuracy: Accuracy) -> int:
    """About how many slots of a routine it takes."""
    unknown = [lift(1.0) + 1 for _ in range(function.operands)]
    nodes = post_order([formula(function, accuracy, *unknown)], lambda x: x.operands)
    return sum(bool(x.operands) and not x.is_bitcast for x in nodes) - len(unknown)
