"""Walks a model's nodes. An operator that ONNX defines as a function of others is inlined."""

import inspect
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    defs,
    helper,
)

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.onnx import (  # noqa: F401, as they fill the registry
    classical,
    control,
    indexing,
    ort_fused,
    ort_quantised,
    pointwise,
    products,
    quantised,
    recurrent,
    reductions,
    resize,
    shapes,
    spatial,
)
from tpugen.compiler.frontends.onnx.files import Source
from tpugen.compiler.frontends.onnx.order import in_order
from tpugen.compiler.frontends.onnx.registry import (
    OPERATORS,
    Context,
    Options,
    Quantised,
    numpy_name,
)
from tpugen.compiler.frontends.onnx.schemas import body_of, has_body, op_of, opsets_of, schema_of
from tpugen.compiler.frontends.onnx.tensors import VIEWS, Tensor, operands_for, typed
from tpugen.compiler.interface import Imported
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.limits import check_size
from tpugen.compiler.ir.operations import Input
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.types import Lacking, Unsupported, require
from tpugen.compiler.ir.value import Node, Value, constant, in_layer, input_for

FIRST_OPSET = 7
_DEEPEST = 32

_signature = cache(inspect.signature)
_Names = MutableMapping[str, Tensor | None]  # None for what a refused node would have given


class _Refused(Exception):
    """A subgraph has no results, for a reason that is already listed."""


class _Scope(NamedTuple):
    """Inside a function, nodes go by the ``caller``'s name, and can refer to its attributes."""

    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = {}
    caller: tuple[str, str] | None = None
    depth: int = 0


def _label(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


class _Importer:
    def __init__(self, source: Source, context: Context) -> None:
        self._source, self.context = source, context
        self._functions = {(x.domain, x.name, x.overload): x for x in source.proto.functions}
        self._lacking = Lacking()

    def _constant(self, tensor: TensorProto) -> Value:
        array = self._source.array(tensor)
        return constant(array, numpy_name(array.dtype))

    def _setting(self, attribute: AttributeProto, names: _Names, scope: _Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            return self._constant(value)
        if isinstance(value, GraphProto):
            return partial(self._subgraph, value, names, scope._replace(depth=scope.depth + 1))
        if attribute.type == AttributeProto.STRINGS:
            return [x.decode(errors="replace") for x in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _subgraph(
        self, graph: GraphProto, outer: _Names, scope: _Scope, *inputs: Value
    ) -> list[Value]:
        require(len(graph.input) == len(inputs), f"its graph must take {len(inputs)} inputs")
        own: _Names = {x.name: Tensor.of(y) for x, y in zip(graph.input, inputs, strict=True)}
        results = self.graph(graph, ChainMap(own, outer), scope)
        if not all(results):
            raise _Refused
        return [x.exact for x in results if x]

    def _function(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))

    def survey(self, nodes: Sequence[NodeProto], scope: _Scope) -> None:
        """Finds the unknown operators, which takes no inputs."""
        for node in nodes:
            op, schema = op_of(node), schema_of(node, scope.opsets)
            if (function := self._function(node)) and scope.depth < _DEEPEST:
                self.survey(function.node, scope._replace(depth=scope.depth + 1))
            elif not (op in OPERATORS or has_body(schema)):
                self._lacking.add(op, repr(_label(node)))
            for attribute in node.attribute:
                self.survey(attribute.g.node, scope)

    def graph(self, graph: GraphProto, names: _Names, scope: _Scope) -> list[Tensor | None]:
        for tensor in graph.initializer:
            try:
                if scope.depth or tensor.name not in names:  # an input overrides its initial value
                    names[tensor.name] = Tensor.of(self._constant(tensor))
            except Unsupported as error:
                names[tensor.name] = None
                self._lacking.add(f"weights of {error}", repr(tensor.name))
        for sparse in graph.sparse_initializer:
            names[sparse.values.name] = None
            self._lacking.add("sparse weights", repr(sparse.values.name))
        self._nodes(graph.node, names, scope)
        return [_find(names, x.name) for x in graph.output]

    def _nodes(self, nodes: Sequence[NodeProto], names: _Names, scope: _Scope) -> None:
        for node in in_order(nodes):
            op, label = scope.caller or (op_of(node), _label(node))
            inputs = [_find(names, name) if name else None for name in node.input]
            results: Sequence[Tensor | None] = [None] * len(node.output)
            try:
                if all(x or not name for x, name in zip(inputs, node.input, strict=True)):
                    with in_layer(label):
                        results = self._node(node, inputs, names, scope)
            except _Refused:
                pass
            except Unsupported as error:
                self._lacking.add(f"{op} ({error})" if str(error) else op, repr(label))
            except (InputError, ValueError, LookupError, TypeError, ArithmeticError) as error:
                if scope.caller or scope.depth:
                    raise
                raise InputError(f"cannot import the {op} node {label!r}: {error}") from error
            names.update(zip(node.output, results, strict=False))

    def _node(
        self, node: NodeProto, inputs: list[Tensor | None], names: _Names, scope: _Scope
    ) -> Sequence[Tensor | None]:
        op, schema = op_of(node), schema_of(node, scope.opsets)
        given = {
            x.name: scope.attributes[x.ref_attr_name] if x.ref_attr_name else x
            for x in node.attribute
            if not x.ref_attr_name or x.ref_attr_name in scope.attributes
        }
        inner = scope._replace(depth=scope.depth + 1)
        if inner.depth > _DEEPEST:
            raise InputError("its functions call themselves, or nest too deeply")
        if function := self._function(node):
            defaults = {x.name: x for x in function.attribute_proto}
            return self._call(function, inputs, defaults | given, inner, node)
        old = schema and not schema.domain and scope.opsets[""] < FIRST_OPSET
        if old and defs.get_schema(op, FIRST_OPSET).since_version > scope.opsets[""]:
            raise Unsupported(f"as it was before opset {FIRST_OPSET}")
        # In a narrow type, each step of an operator's definition rounds.
        stepwise = self.context.options.exact and any(x and x.is_narrow for x in inputs)
        if op in OPERATORS and not (stepwise and op == "Softmax" and has_body(schema)):
            return self._lower(node, inputs, given, names, scope)
        if not (schema and has_body(schema)):
            raise Unsupported("" if not scope.caller else f"it is made of {op}")
        defaults = {
            n: x.default_value for n, x in schema.attributes.items() if x.default_value.type
        }
        body = body_of(schema, node, inputs, defaults | given)
        return self._call(body, inputs, defaults | given, inner, node)

    def _lower(
        self,
        node: NodeProto,
        inputs: list[Tensor | None],
        given: Mapping[str, AttributeProto],
        names: _Names,
        scope: _Scope,
    ) -> Sequence[Tensor]:
        c, lowering = self.context, OPERATORS[op_of(node)]
        c.op, c.opset = node.op_type, scope.opsets.get("", 0)
        c.outputs = wanted = max((n + 1 for n, name in enumerate(node.output) if name), default=1)
        takes = _signature(lowering).parameters
        open_ended = any(x.kind is x.VAR_KEYWORD for x in takes.values())
        if unknown := [name for name in given if name not in takes and not open_ended]:
            raise Unsupported(f"the attribute {unknown[0]}")
        settings = {name: self._setting(x, names, scope) for name, x in given.items()}
        operands = operands_for(c, op := op_of(node), inputs)
        results = lowering(c, *operands, **settings)
        if op in VIEWS and operands[0] and (parts := c.quantised.get(operands[0])):
            moved: list[Any] = [lowering(c, part, *operands[1:], **settings) for part in parts]
            c.quantised[cast(Value, results)] = Quantised(*moved)
        results = [results] if isinstance(results, Value) else results
        if len(results) < wanted:
            raise Unsupported(f"output {len(results) + 1}")
        for x in results:
            check_size(x.shape)
        return typed(c, op, schema_of(node, scope.opsets), inputs, results)

    def _call(
        self,
        function: FunctionProto,
        inputs: list[Tensor | None],
        attributes: Mapping[str, AttributeProto],
        scope: _Scope,
        node: NodeProto,
    ) -> list[Tensor | None]:
        names: _Names = {name: x for name, x in zip(function.input, inputs, strict=False) if x}
        absent, nodes = set(function.input) - set(names), []
        for original in function.node:
            nodes.append(copy := NodeProto())
            copy.CopyFrom(original)
            copy.input[:] = ["" if name in absent else name for name in original.input]
        caller = scope.caller or (op_of(node), _label(node))
        opsets = {**scope.opsets, **opsets_of(function)}
        self._nodes(nodes, names, _Scope(opsets, attributes, caller, scope.depth))
        return [names.get(name) for name in function.output]

    def report(self) -> None:
        self._lacking.refuse("the model has operators", 8)


def _find(names: _Names, name: str) -> Tensor | None:
    if name not in names:
        raise InputError(f"the model uses {name!r} before any node gives it")
    return names[name]


def _check_shape(declared: ValueInfoProto, x: Value) -> None:
    """It is only a warning, as models whose inputs were made dynamic often keep stale shapes."""
    dims = declared.type.tensor_type.shape.dim
    extents = [d.dim_value if d.dim_value > 0 else None for d in dims]
    differs = any(n not in (None, m) for n, m in zip(extents, x.shape, strict=False))
    if len(extents) == x.rank and differs:
        message = (
            f"the model declares the shape {extents} for {declared.name}, and gives {list(x.shape)}"
        )
        warnings.warn(message, stacklevel=2)


def import_model(
    source: Source, inputs: Callable[[], dict[str, np.ndarray]], options: Options
) -> Imported:
    """Raises one error for all that is unsupported, and does so even if ``inputs`` fails.

    Conditions and loops are left to the chip if they can be. If their shapes vary, or the chip has
    no floats for them, they are settled by the inputs instead.
    """
    context = Context(options, unrolls=not options.chip.has_floats)
    try:
        return _import(source, inputs, context)
    except InputError:
        with suppress(InputError):
            if context.has_control and not context.unrolls:
                return _import(source, inputs, Context(options, unrolls=True))
        raise


def _import(
    source: Source, inputs: Callable[[], dict[str, np.ndarray]], context: Context
) -> Imported:
    model = source.proto
    importer, scope = _Importer(source, context), _Scope({"": 0} | opsets_of(model))
    if scope.opsets[""] > defs.onnx_opset_version():
        raise InputError(f"the model has opset {scope.opsets['']}; upgrade the onnx package")
    importer.survey(model.graph.node, scope)
    try:
        arrays = inputs()
    except InputError:
        importer.report()
        raise
    names: _Names = {}
    for name, array in arrays.items():
        names[name] = Tensor.of(value := input_for(name, array))
        context.arrays[value.node] = array
    outputs, named = importer.graph(model.graph, names, scope), dict[str, Value]()
    importer.report()

    def fixed(node: Node) -> Value | None:
        return constant(context.arrays[node]) if node in context.deciding else None

    for declared, x in zip(model.graph.output, outputs, strict=True):
        assert x
        with in_layer(x.value.node.layer):
            named[declared.name] = x.exact
        _check_shape(declared, x.value)
    graph = rewrite(Graph(named), fixed) if context.deciding else Graph(named)
    return Imported(graph, arrays, {x.op.name for x in context.deciding if isinstance(x.op, Input)})
