"""What ONNX itself says of an operator: its name, its schema, and the function that defines it."""

from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, defs, helper

from tpugen.compiler.frontends.onnx.tensors import Tensor
from tpugen.compiler.ir.types import Unsupported, numpy_type


def _domain(name: str) -> str:
    """ONNX's own has two names."""
    return "" if name == "ai.onnx" else name


def opsets_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(x.domain): x.version for x in proto.opset_import}


def op_of(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    domain = _domain(node.domain)
    try:
        return defs.get_schema(node.op_type, opsets.get(domain, 0), domain)
    except defs.SchemaError:
        return None


def has_body(schema: Any) -> bool:
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def body_of(
    schema: Any, node: NodeProto, inputs: list[Tensor | None], given: Mapping[str, AttributeProto]
) -> FunctionProto:
    if schema.has_function:
        raw = schema.get_function_with_opset_version(max(schema.function_opset_versions))
        return FunctionProto.FromString(raw)
    call = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    for name, attribute in given.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [
        helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(numpy_type(x.dtype)), x.value.shape
        )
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
