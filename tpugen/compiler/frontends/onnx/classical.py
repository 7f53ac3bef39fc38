"""The operators of ``ai.onnx.ml`` that scikit-learn's linear models and networks are written in."""

from collections.abc import Sequence

import numpy as np

from tpugen.compiler.frontends.onnx.registry import Context, operator
from tpugen.compiler.ir import functions as f
from tpugen.compiler.ir.operations import Combine
from tpugen.compiler.ir.structure import reduce, take
from tpugen.compiler.ir.types import Unsupported, require
from tpugen.compiler.ir.value import Value, constant
from tpugen.compiler.library.activations import sigmoid
from tpugen.compiler.library.products import matmul
from tpugen.compiler.library.sorting import place_of

_Floats = Sequence[float]


def _rows(x: Value) -> Value:
    return x if x.rank > 1 else x.reshape(1, x.size)


def _scores(x: Value, coefficients: _Floats, intercepts: _Floats) -> Value:
    x = _rows(x).astype("float32")
    w = constant(np.reshape(coefficients, (-1, x.shape[1])).T, "float32")
    return matmul(x, w) + constant(intercepts or 0, "float32")


def _transformed(x: Value, how: str) -> Value:
    if how not in ("NONE", "LOGISTIC", "SOFTMAX"):
        raise Unsupported(f"the transform {how}")
    return x if how == "NONE" else sigmoid(x) if how == "LOGISTIC" else f.softmax(x, -1)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def extract(c: Context, x: Value, ids: Value) -> Value:
    return take(_rows(x), ids.reshape(ids.size), -1)


@operator("ai.onnx.ml.LinearRegressor")
def regress(
    c: Context,
    x: Value,
    coefficients: _Floats,
    intercepts: _Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    return _transformed(_scores(x, coefficients, intercepts), post_transform)


@operator("ai.onnx.ml.LinearClassifier")
def classify(
    c: Context,
    x: Value,
    coefficients: _Floats,
    classlabels_ints: Sequence[int] = (),
    intercepts: _Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    scores = _scores(x, coefficients, intercepts)
    if scores.shape[1] == 1 or scores.shape[1] != len(classlabels_ints):
        raise Unsupported("without a score and an integer for each class")
    labels = take(constant(classlabels_ints, "int64"), place_of(Combine.MAX, scores, 1)[:, 0], 0)
    return [labels, _transformed(scores, post_transform)]


@operator("ai.onnx.ml.Scaler")
def scale_(c: Context, x: Value, offset: _Floats = (0,), scale: _Floats = (1,)) -> Value:
    return (x.astype("float32") - constant(offset, "float32")) * constant(scale, "float32")


@operator("ai.onnx.ml.Normalizer")
def normalise(c: Context, x: Value, norm: str = "MAX") -> Value:
    require(norm in ("MAX", "L1", "L2"), f"there is no norm {norm!r}")
    x = x.astype("float32")
    terms = {"MAX": x, "L1": abs(x), "L2": x * x}[norm]
    size = reduce(Combine.MAX if norm == "MAX" else Combine.SUM, terms, [-1])
    return f.where(size.equals(0), x, f.divide(x, f.sqrt(size) if norm == "L2" else size))


@operator("ai.onnx.ml.Binarizer")
def binarise(c: Context, x: Value, threshold: float = 0.0) -> Value:
    return (x.astype("float32") > threshold).astype(x.dtype)
