"""Floats of other widths than float32. All arithmetic on them is done in float32.

Unless the precision is the highest, a result is rounded to its own type only where the model
casts it, outputs it or joins it to others. So the idioms of a bf16 model are found as they are in
any other.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from onnx import defs

from tpugen.compiler.frontends.onnx.registry import Context
from tpugen.compiler.ir.types import Unsupported, kind_of, widened
from tpugen.compiler.ir.value import Value

VIEWS = {"Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_MOVES = VIEWS | {"Concat", "Split", "Tile", "Pad", "Shape", "Size", "DepthToSpace", "SpaceToDepth"}
_MOVES |= {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "TensorScatter"}
# The types of these operators' results are theirs to say.
_TYPED = {"Cast", "CastLike", "BitCast", "Constant", "ConstantOfShape", "EyeLike", "Range"}
_TYPED |= {"QuantizeLinear", "DequantizeLinear", "If", "Loop", "Scan"}


class Tensor(NamedTuple):
    """``dtype`` is the model's. If that is a float, the ``value`` may be a float32 instead."""

    value: Value
    dtype: str

    @classmethod
    def of(cls, value: Value) -> Self:
        return cls(value, value.dtype)

    @property
    def is_narrow(self) -> bool:
        return kind_of(self.dtype) == "f" and self.dtype not in ("float32", "float64")

    @property
    def exact(self) -> Value:
        return self.value.astype(self.dtype)


def _widened(c: Context, x: Value) -> Value:
    wide = x.astype(widened(x.dtype))
    if parts := c.quantised.get(x):
        c.quantised[wide] = parts
    return wide


def operands_for(c: Context, op: str, inputs: Sequence[Tensor | None]) -> list[Value | None]:
    floats = [x for x in inputs if x and kind_of(x.dtype) == "f"]
    if op == "Cast":
        return [x and x.value for x in inputs]
    if op.removeprefix("com.microsoft.") in _TYPED:
        return [x and x.exact for x in inputs]
    varying = [x for x in floats if not x.value.is_constant]
    if op in _MOVES and (not varying or any(x.value.dtype == x.dtype for x in varying)):
        return [x and x.exact for x in inputs]
    if all(x.value.is_constant for x in inputs if x) and all(x.dtype == "float64" for x in floats):
        return [x and x.value for x in inputs]
    if op == "Log1p" and c.options.exact and floats[0].dtype == "float64":
        raise Unsupported("of float64, at the highest precision")  # float32 has no room near -1
    return [x and _widened(c, x.value) for x in inputs]


def _type_of(number: int, schema: defs.OpSchema | None, inputs: Sequence[Tensor | None]) -> str:
    """That of a result which is a float: of the input that it must match, or of the first float."""
    for place, x in enumerate(inputs):
        if x and kind_of(x.dtype) == "f":
            if not (schema and schema.outputs):
                return x.dtype
            formal = schema.inputs[min(place, len(schema.inputs) - 1)]
            if formal.type_str == schema.outputs[min(number, len(schema.outputs) - 1)].type_str:
                return x.dtype
    return "float32"


def typed(
    c: Context,
    op: str,
    schema: defs.OpSchema | None,
    inputs: Sequence[Tensor | None],
    results: Sequence[Value],
) -> list[Tensor]:
    tensors = []
    for number, value in enumerate(results):
        own = op.removeprefix("com.microsoft.") in _TYPED or value.dtype != "float32"
        x = Tensor(value, value.dtype if own else _type_of(number, schema, inputs))
        tensors.append(
            Tensor.of(x.exact) if (c.options.exact and x.is_narrow) or value.is_constant else x
        )
    return tensors
