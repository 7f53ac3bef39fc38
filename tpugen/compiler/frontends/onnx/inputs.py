"""Holds a user's arrays to what a model declares."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto

from tpugen.arch.arrays import to_numpy
from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.onnx.registry import dtype_of
from tpugen.compiler.interface import as_declared, check_input_names
from tpugen.compiler.ir.limits import check_size
from tpugen.compiler.ir.types import Unsupported, numpy_type, stand_in


def checked_inputs(model: ModelProto, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """In their declared types. An input that has an initial value may be left out."""
    declared = {x.name: x for x in model.graph.input}
    optional = {tensor.name for tensor in model.graph.initializer}
    check_input_names(given, declared)
    for x in declared.values():
        if not x.type.HasField("tensor_type"):
            raise Unsupported(f"the input {x.name} is not a tensor")
    missing = [x for name, x in declared.items() if name not in given and name not in optional]
    if missing:
        listed = "; ".join(f"{x.name}: {_type(x)}{_shape(x)}" for x in missing)
        raise InputError(f"the model needs more inputs: {listed}")
    return {name: _checked(declared[name], value) for name, value in given.items()}


def with_zeros(model: ModelProto, given: Mapping[str, Any]) -> dict[str, Any]:
    """Zeros stand for each input that is left out, if the model fixes its shape."""
    zeros, optional = {}, {tensor.name for tensor in model.graph.initializer}
    for x in (x for x in model.graph.input if x.name not in optional):
        shape = [d.dim_value for d in x.type.tensor_type.shape.dim]
        if x.type.tensor_type.HasField("shape") and min(shape, default=1) > 0:
            check_size(shape)
            zeros[x.name] = stand_in(_type(x), shape)
    return {**zeros, **given}


def _type(x: ValueInfoProto) -> str:
    try:
        return dtype_of(x.type.tensor_type.elem_type)
    except Unsupported as error:
        raise Unsupported(f"the input {x.name} has {error}, which the chip lacks") from None


def _shape(x: ValueInfoProto) -> str:
    dims = x.type.tensor_type.shape.dim
    return (
        f"[{', '.join(str(d.dim_value if d.dim_value > 0 else d.dim_param or '?') for d in dims)}]"
    )


def _checked(x: ValueInfoProto, value: Any) -> np.ndarray:
    dtype, dims = numpy_type(_type(x)), x.type.tensor_type.shape.dim
    array = to_numpy(x.name, value)
    fits = array.ndim == len(dims) and all(
        d.dim_value <= 0 or d.dim_value == n for d, n in zip(dims, array.shape, strict=True)
    )
    if x.type.tensor_type.HasField("shape") and not fits:
        raise InputError(f"{x.name} has the shape {list(array.shape)}; the model takes {_shape(x)}")
    return as_declared(x.name, array, dtype)
