"""MLIR's types, attributes and locations as Python's values."""

import json
import re
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from tpugen.compiler.frontends.stablehlo.bindings import dialect, mlir
from tpugen.compiler.frontends.stablehlo.syntax import TOKEN, TUPLE, Place, Variable
from tpugen.compiler.ir.types import is_tensor_type, numpy_type

_TYPES = {
    "i1": "bool",
    "bf16": "bf16",
    "f8E4M3FN": "fp8_e4m3",
    "f8E5M2": "fp8_e5m2",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
    "f4E2M1FN": "float4_e2m1fn",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{u}i{bits}": f"{u}int{bits}" for bits in (2, 4, 8, 16, 32, 64) for u in ("", "u")},
}
_ENUMS = ("ComparisonDirectionAttr", "ComparisonTypeAttr", "PrecisionAttr")
_RECORDS = (
    *(f"{x}DimensionNumbers" for x in ("Dot", "Conv", "Gather", "Scatter")),
    *("DotAlgorithm", "ChannelHandle"),
)
_LINE = re.compile(r'"((?:[^"\\]|\\.)+)":(\d+):\d+')
_WRAPPERS = re.compile(r"\b(?:p?jit\([^()]*\)|shard_map|closed_call)/")


def variable_of(type: Any) -> Variable:
    ir = mlir()
    if isinstance(type, ir.TupleType):
        return Variable(TUPLE)
    if not isinstance(type, ir.RankedTensorType) or not type.has_static_shape:
        return Variable(TOKEN if str(type).endswith(".token") else str(type))
    element = str(type.element_type)
    return Variable(_TYPES.get(element, element), tuple(type.shape))


def place_of(location: Any, otherwise: str, file: str) -> Place:
    """It has the innermost line that is the user's, or else the innermost of all."""
    text = str(location).replace('"-":', f"{json.dumps(file, ensure_ascii=False)}:")
    named = re.match(r'loc\("([^"]*)"[()]', text)
    name = _WRAPPERS.sub("", named[1]) if named else otherwise
    lines = [("-packages" not in path, path, line) for path, line in _LINE.findall(text)]
    is_users, path, line = max(lines, key=lambda x: x[0], default=(False, "", ""))
    return Place(name, path and f"{PurePath(path).name}:{line}", is_users)


def _array(attribute: Any) -> np.ndarray | None:
    """The bindings have no buffer for most narrow types, so those are read from their text."""
    like = variable_of(attribute.type)
    if not is_tensor_type(like.dtype):
        return None
    dtype, shape = numpy_type(like.dtype), () if attribute.is_splat else like.shape
    if not like.size:
        return np.zeros(like.shape, dtype)
    if dtype.kind in "fiu" and dtype.type.__module__ == "numpy":
        array = np.asarray(attribute)
        return array.flat[0] if attribute.is_splat else array.copy()
    text = str(attribute).partition("<")[2].partition(">")[0]
    if text.startswith('"'):
        raw = np.frombuffer(bytes.fromhex(text[3:-1]), np.uint8)
        packed = like.dtype == "bool" and raw.size < like.size
        raw = np.unpackbits(raw, count=like.size, bitorder="little") if packed else raw
        return (raw != 0 if like.dtype == "bool" else raw.view(dtype)).reshape(shape)

    def item(word: str) -> Any:
        if word.startswith("0x"):
            return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)
        return word == "true" if like.dtype == "bool" else np.array(float(word)).astype(dtype)

    return np.array([item(x) for x in re.findall(r"[\w.+-]+", text)], dtype).reshape(shape)


def value_of(attribute: Any) -> Any:
    """An array that is one number throughout is that number. What is not known stays text."""
    ir, stablehlo = mlir(), dialect("stablehlo")
    if isinstance(attribute, ir.DenseElementsAttr):
        return _array(attribute)
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return list(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return [value_of(x) for x in attribute]
    if isinstance(attribute, ir.DictAttr):
        return {x.name: value_of(x.attr) for x in attribute}
    plain = ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.StringAttr, ir.FlatSymbolRefAttr
    if isinstance(attribute, plain):
        return attribute.value
    for name in (*_ENUMS, *_RECORDS):
        if (kind := getattr(stablehlo, name)).isinstance(attribute):
            own = (key for key, x in vars(kind).items() if isinstance(x, property))
            fields = {key: getattr(kind(attribute), key) for key in own}
            plainly = {k: x if isinstance(x, int | list) else str(x) for k, x in fields.items()}
            return fields["value"] if name in _ENUMS else SimpleNamespace(**plainly)
    return str(attribute)
