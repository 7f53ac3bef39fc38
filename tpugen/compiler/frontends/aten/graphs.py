"""Walks a graph for inputs of known shapes. Symbolic sizes are plain integers here."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.aten import (  # noqa: F401, as they fill the registry
    control,
    embeddings,
    indexing,
    layers,
    pointwise,
    reductions,
    shapes,
    spatial,
)
from tpugen.compiler.frontends.aten.registry import OPERATORS, Context, as_tensor, dtype_of
from tpugen.compiler.ir.types import Lacking, Unsupported, numpy_type, widened
from tpugen.compiler.ir.value import Value, constant, in_layer

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Python's operators as ATen's, for what ``item`` gives, as only the chip knows that.
_OF_NUMBERS = {
    **{x: x for x in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge")},
    **{x: f"bitwise_{x.rstrip('_')}" for x in ("and_", "or_", "xor")},
    **dict.fromkeys(("sym_float", "pos"), "_to_copy"),
    "rshift": "__rshift__",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "sym_not": "logical_not",
    "sym_max": "maximum",
    "sym_min": "minimum",
    "sym_ite": "where",
}


def to_array(x: torch.Tensor) -> np.ndarray:
    """In its own type, even one that PyTorch cannot hand to NumPy."""
    if x.layout is not torch.strided:
        raise Unsupported(f"the chip takes no tensor of the layout {x.layout}")
    if x.is_meta:
        raise Unsupported("the chip takes no tensor on the meta device, as that has no data")
    try:
        dtype = numpy_type(dtype_of(x.dtype))
    except Unsupported:
        raise Unsupported(f"the chip takes no tensor of the type {x.dtype}") from None
    return x.detach().cpu().resolve_neg().view(_BITS[x.itemsize]).numpy().view(dtype)


def to_tensor(x: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    bits = np.array(x, order="C").view("u1" if x.itemsize == 1 else f"i{x.itemsize}")
    return torch.from_numpy(bits).view(dtype)


def _name(node: fx.Node) -> str | None:
    """That of an operator. Anything else is Python's own, on sizes or on lists of results."""
    if not isinstance(node.target, torch._ops.OperatorBase):
        return None
    return node.target.name().partition("::")[2].partition(".")[0] or node.target.name()


def _label(node: fx.Node) -> str:
    """The innermost module that it comes from, if that is known, and its own name."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((x for x, _ in reversed(modules.values())), "").partition("]")[2].lstrip(".")
    return f"{path}.{node.name}" if path else node.name


def _calls(module: fx.GraphModule) -> Iterator[fx.Node]:
    for inner in module.modules():
        if isinstance(inner, fx.GraphModule):
            yield from (node for node in inner.graph.nodes if node.op == "call_function")


def check_operators(module: fx.GraphModule) -> None:
    """Names all that is lacking at once."""
    lacking = Lacking()
    for node in _calls(module):
        if (name := _name(node)) and name not in OPERATORS:
            lacking.add(str(node.target), repr(_label(node)))
    lacking.refuse("the model has operators", 8)


def _typed(x: Any, like: Any, *, rounded: bool) -> Any:
    """In the types that tracing has found. Unless they are ``rounded``, floats may stay wider."""
    if isinstance(x, list | tuple):
        return [_typed(*pair, rounded=rounded) for pair in zip(x, like, strict=True)]
    if not (isinstance(x, Value) and isinstance(like, torch.Tensor)):
        return x
    stays = x.dtype == "float32" and like.is_floating_point() and not rounded
    return x if stays else x.astype(dtype_of(like.dtype))


def _widened(x: Value) -> Value:
    return x.astype(widened(x.dtype))


class Importer:
    """Unless ``exact``, a float is rounded to its own type only where it is cast or output."""

    def __init__(self, *, exact: bool) -> None:
        self._exact, self.context = exact, Context()

    def run(self, module: fx.GraphModule, *inputs: Any) -> Sequence[Any]:
        known, given = dict[fx.Node, Any](), iter(inputs)
        *nodes, output = module.graph.nodes
        for node in nodes:
            with in_layer(_label(node)):
                if node.op == "placeholder":
                    known[node] = next(given)
                elif node.op == "get_attr":
                    known[node] = self._attribute(getattr(module, str(node.target)))
                else:
                    known[node] = self._call(node, *fx.map_arg((node.args, node.kwargs), known.get))

        def result(node: fx.Node) -> Any:
            with in_layer(_label(node)):
                return _typed(known[node], node.meta.get("val"), rounded=True)

        return fx.map_arg(output.args[0], result)

    def _attribute(self, x: Any) -> Any:
        return (
            partial(self.run, x) if isinstance(x, fx.GraphModule) else constant(to_array(x).copy())
        )

    def _call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if (name := _name(node)) is None:
            assert callable(node.target)
            if not any(isinstance(x, Value) for x in args):
                return node.target(*args, **kwargs)
            if (name := _OF_NUMBERS.get(own := node.target.__name__)) is None:
                raise Unsupported(f"{own} is not supported of a tensor's item: {_label(node)!r}")
            args = [x if isinstance(x, Value) else constant(x) for x in args]
        (function, moves), c, like = OPERATORS[name], self.context, as_tensor(node.meta.get("val"))
        c.op, c.result = name, like
        c.arguments = fx.map_arg(node.args, lambda x: x.meta.get("val"))
        try:
            if not moves:
                args, kwargs = pytree.tree_map_only(Value, _widened, (args, kwargs))
            results = function(c, *args, **kwargs)
        except Unsupported as error:
            raise Unsupported(f"{node.target} is not supported {error}: {_label(node)!r}") from None
        except (InputError, ValueError, LookupError, TypeError, ArithmeticError) as error:
            raise InputError(f"cannot import {node.target} in {_label(node)!r}: {error}") from error
        return _typed(results, like, rounded=self._exact)
