"""Walks a model's nodes. An operator that ONNX defines as a function of others is inlined."""

import inspect
import warnings
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    defs,
    helper,
)

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.onnx import (  # noqa: F401, as they fill the registry
    indexing,
    pointwise,
    products,
    quantised,
    reductions,
    resize,
    shapes,
    spatial,
)
from tpugen.compiler.frontends.onnx.files import Source
from tpugen.compiler.frontends.onnx.registry import (
    OPERATORS,
    Context,
    Options,
    Quantised,
    numpy_name,
)
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.limits import check_size
from tpugen.compiler.ir.operations import Input
from tpugen.compiler.ir.rewrite import rewrite
from tpugen.compiler.ir.types import STORED_AS, Unsupported, numpy_type
from tpugen.compiler.ir.value import Node, Value, constant, in_layer, make

FIRST_OPSET = 11
_DEEPEST = 32
_LISTED_NODES = 8
_VIEWS = {"Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}

_signature = cache(inspect.signature)
_Names = MutableMapping[str, Value | None]  # None for what a refused node would have given


class _Scope(NamedTuple):
    """Inside a function, nodes go by the ``caller``'s name, and can refer to its attributes."""

    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = {}
    caller: tuple[str, str] | None = None
    depth: int = 0


def _opsets(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {
        x.domain.replace("ai.onnx", "", x.domain == "ai.onnx"): x.version
        for x in proto.opset_import
    }


def _op(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _label(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


class _Importer:
    def __init__(self, source: Source, options: Options) -> None:
        self._source, self.context = source, Context(options)
        self._functions = {(x.domain, x.name, x.overload): x for x in source.proto.functions}
        self.refused: dict[str, dict[str, None]] = defaultdict(dict)

    def _constant(self, tensor: TensorProto) -> Value:
        array = self._source.array(tensor)
        return constant(array, numpy_name(array.dtype))

    def _setting(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            return self._constant(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _function(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))

    def survey(self, nodes: Sequence[NodeProto], scope: _Scope) -> None:
        """Finds the unknown operators, which takes no inputs."""
        for node in nodes:
            op, schema = _op(node), _schema(node, scope)
            if (function := self._function(node)) and scope.depth < _DEEPEST:
                self.survey(function.node, scope._replace(depth=scope.depth + 1))
            elif not (op in OPERATORS or op == "If" or (schema and _has_body(schema))):
                self.refused[op][_label(node)] = None
            for attribute in node.attribute:
                self.survey(attribute.g.node, scope)

    def graph(self, graph: GraphProto, names: _Names, scope: _Scope) -> list[Value | None]:
        for tensor in graph.initializer:
            try:
                if scope.depth or tensor.name not in names:  # an input overrides its initial value
                    names[tensor.name] = self._constant(tensor)
            except Unsupported as error:
                names[tensor.name] = self.refused[f"weights of {error}"][tensor.name] = None
        for sparse in graph.sparse_initializer:
            names[sparse.values.name] = self.refused["sparse weights"][sparse.values.name] = None
        self._nodes(graph.node, names, scope)
        return [_find(names, x.name) for x in graph.output]

    def _nodes(self, nodes: Sequence[NodeProto], names: _Names, scope: _Scope) -> None:
        for node in nodes:
            op, label = scope.caller or (_op(node), _label(node))
            inputs = [_find(names, name) if name else None for name in node.input]
            results: Sequence[Value | None] = [None] * len(node.output)
            try:
                if all(x or not name for x, name in zip(inputs, node.input, strict=True)):
                    with in_layer(label):
                        results = self._node(node, inputs, names, scope)
            except Unsupported as error:
                self.refused[f"{op} ({error})" if str(error) else op][label] = None
            except (InputError, ValueError, LookupError, TypeError, ArithmeticError) as error:
                if scope.caller or scope.depth:
                    raise
                raise InputError(f"cannot import the {op} node {label!r}: {error}") from error
            names.update(zip(node.output, results, strict=False))

    def _node(
        self, node: NodeProto, inputs: list[Value | None], names: _Names, scope: _Scope
    ) -> Sequence[Value | None]:
        op, schema = _op(node), _schema(node, scope)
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
        if op == "If" and inputs[0]:
            branch = given["then_branch" if self.context.static(inputs[0]) else "else_branch"]
            return self.graph(branch.g, ChainMap({}, names), inner)
        old = schema and not schema.domain and scope.opsets[""] < FIRST_OPSET
        if old and defs.get_schema(op, FIRST_OPSET).since_version > scope.opsets[""]:
            raise Unsupported(f"as it was before opset {FIRST_OPSET}")
        if op in OPERATORS:
            return self._lower(node, inputs, given, scope)
        if not (schema and _has_body(schema)):
            raise Unsupported("" if not scope.caller else f"it is made of {op}")
        defaults = {
            n: x.default_value for n, x in schema.attributes.items() if x.default_value.type
        }
        body = _body(schema, node, inputs, defaults | given)
        return self._call(body, inputs, defaults | given, inner, node)

    def _lower(
        self,
        node: NodeProto,
        inputs: list[Value | None],
        given: Mapping[str, AttributeProto],
        scope: _Scope,
    ) -> Sequence[Value]:
        c, lowering = self.context, OPERATORS[_op(node)]
        c.op, c.opset = node.op_type, scope.opsets.get("", 0)
        c.outputs = max((n + 1 for n, name in enumerate(node.output) if name), default=1)
        takes = _signature(lowering).parameters
        open_ended = any(x.kind is x.VAR_KEYWORD for x in takes.values())
        if unknown := [name for name in given if name not in takes and not open_ended]:
            raise Unsupported(f"the attribute {unknown[0]}")
        settings = {name: self._setting(x) for name, x in given.items()}
        results = lowering(c, *inputs, **settings)
        if c.op in _VIEWS and inputs[0] and (parts := c.quantised.get(inputs[0])):
            moved: list[Any] = [lowering(c, part, *inputs[1:], **settings) for part in parts]
            c.quantised[cast(Value, results)] = Quantised(*moved)
        results = [results] if isinstance(results, Value) else results
        if len(results) < c.outputs:
            raise Unsupported(f"output {len(results) + 1}")
        for x in results:
            check_size(x.shape)
        return results

    def _call(
        self,
        function: FunctionProto,
        inputs: list[Value | None],
        attributes: Mapping[str, AttributeProto],
        scope: _Scope,
        node: NodeProto,
    ) -> list[Value | None]:
        names: _Names = {name: x for name, x in zip(function.input, inputs, strict=False) if x}
        absent, nodes = set(function.input) - set(names), []
        for original in function.node:
            nodes.append(copy := NodeProto())
            copy.CopyFrom(original)
            copy.input[:] = ["" if name in absent else name for name in original.input]
        caller = scope.caller or (_op(node), _label(node))
        opsets = {**scope.opsets, **_opsets(function)}
        self._nodes(nodes, names, _Scope(opsets, attributes, caller, scope.depth))
        return [names.get(name) for name in function.output]

    def report(self) -> None:
        if not self.refused:
            return

        def lines() -> Iterator[str]:
            for what, labels in self.refused.items():
                more = len(labels) - _LISTED_NODES
                shown = ", ".join(map(repr, list(labels)[:_LISTED_NODES]))
                yield f"\n  {what}: {shown}" + f" and {more} more" * (more > 0)

        raise Unsupported(f"the model has operators that are not supported:{''.join(lines())}")


def _find(names: _Names, name: str) -> Value | None:
    if name not in names:
        raise InputError(f"the model uses {name!r} before any node gives it")
    return names[name]


def _schema(node: NodeProto, scope: _Scope) -> defs.OpSchema | None:
    domain = "" if node.domain == "ai.onnx" else node.domain
    try:
        return defs.get_schema(node.op_type, scope.opsets.get(domain, 0), domain)
    except defs.SchemaError:
        return None


def _has_body(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def _body(
    schema: Any, node: NodeProto, inputs: list[Value | None], given: Mapping[str, AttributeProto]
) -> FunctionProto:
    if schema.has_function:
        raw = schema.get_function_with_opset_version(max(schema.function_opset_versions))
        return FunctionProto.FromString(raw)
    call = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    for name, attribute in given.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(numpy_type(x.dtype)), x.shape)
        if x
        else TypeProto()
        for x in inputs
    ]
    raw = schema.get_context_dependent_function_with_opset_version(
        max(schema.context_dependent_function_opset_versions),
        call.SerializeToString(),
        [x.SerializeToString() for x in types],
    )
    if not raw:
        raise Unsupported("with these settings")
    return FunctionProto.FromString(raw)


def _check_shape(declared: ValueInfoProto, x: Value) -> None:
    """It is only a warning, as models whose inputs were made dynamic often keep stale shapes."""
    extents = [
        d.dim_value if d.dim_value > 0 else None for d in declared.type.tensor_type.shape.dim
    ]
    if len(extents) == x.rank and any(
        n not in (None, m) for n, m in zip(extents, x.shape, strict=True)
    ):
        message = (
            f"the model declares the shape {extents} for {declared.name}, and gives {list(x.shape)}"
        )
        warnings.warn(message, stacklevel=2)


def import_model(
    source: Source, inputs: Callable[[], dict[str, np.ndarray]], options: Options
) -> tuple[Graph, dict[str, np.ndarray], set[str]]:
    """The graph, the inputs, and the names of those whose values it depends on.

    Raises one error for all that is unsupported, and does so even if ``inputs`` fails.
    """
    model = source.proto
    importer, scope = _Importer(source, options), _Scope({"": 0} | _opsets(model))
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
        with in_layer(name):
            node = make(Input(name, array.dtype.name, array.shape), []).node
        importer.context.arrays[node] = array
        names[name] = Value.of(node) if array.size else constant(array)
    outputs = importer.graph(model.graph, names, scope)
    importer.report()

    def fixed(node: Node) -> Value | None:
        return (
            constant(importer.context.arrays[node]) if node in importer.context.deciding else None
        )

    named = {x.name: value for x, value in zip(model.graph.output, outputs, strict=True) if value}
    graph = rewrite(Graph(named), fixed) if importer.context.deciding else Graph(named)
    for declared in model.graph.output:
        _check_shape(declared, graph.outputs[declared.name])
    for name, x in graph.outputs.items():
        if x.dtype not in STORED_AS:
            raise Unsupported(f"the output {name} has the type {x.dtype}, which the chip lacks")
    return graph, arrays, {x.op.name for x in importer.context.deciding if isinstance(x.op, Input)}
