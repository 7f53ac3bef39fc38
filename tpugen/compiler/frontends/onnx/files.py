"""Opens a model, and the files beside it that hold its weights."""

import os
from collections.abc import Iterator
from hashlib import sha256
from math import prod
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from tpugen.arch.errors import InputError
from tpugen.arch.files import read_bytes, reading

ModelSpec = str | os.PathLike[str] | ModelProto
_MAX_FILE_BYTES = 2 << 30  # protobuf's own limit


def load_model(model: ModelSpec, *, most_elements: int) -> ModelProto:
    """With all of its weights inside it."""
    if not isinstance(model, ModelProto | str | os.PathLike):
        raise InputError(f"a model is a file's name or a ModelProto, not a {type(model).__name__}")
    path = None if isinstance(model, ModelProto) else Path(model)
    proto = model if isinstance(model, ModelProto) else _parse(Path(model))
    if not (proto.graph.output and proto.opset_import):
        raise InputError(f"{path or 'the model'} is not an ONNX model, or is truncated")
    tensors = [*_tensors(proto.graph), *(x for f in proto.functions for x in _held(list(f.node)))]
    if (weights := sum(prod(tensor.dims) for tensor in tensors)) > most_elements:
        raise InputError(
            f"the model is too big for the chip: it has {weights:,} weights, and there is room "
            f"for {most_elements:,} bytes"
        )
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            _bring_in(tensor, path)
    return proto


def digest(model: ModelProto) -> bytes:
    """Of all that it computes. It goes piece by piece, as protobuf writes no more than 2 GiB."""
    whole, graph = sha256(), model.graph
    lists = (graph.input, graph.output, graph.node, graph.initializer, graph.sparse_initializer)
    for messages in (*lists, model.opset_import, model.functions):
        whole.update(len(messages).to_bytes(8))
        for message in messages:
            whole.update(sha256(message.SerializeToString()).digest())
    return whole.digest()


def _parse(path: Path) -> ModelProto:
    raw = read_bytes(path, _MAX_FILE_BYTES)
    if raw.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer; fetch the model with `git lfs pull`")
    try:
        return ModelProto.FromString(raw)
    except DecodeError:
        raise InputError(f"{path} is not an ONNX model, or is truncated") from None


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    yield from _held(list(graph.node))


def _held(nodes: list[NodeProto]) -> Iterator[TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def _homes(model: Path) -> Iterator[Path]:
    """Where a model's data may lie. Through any other link, a model could read a private file."""
    yield from (model.parent.resolve(), model.resolve().parent)
    # In Hugging Face's cache, a snapshot links to its repository's blobs, and those to shared ones.
    for folder in model.parent.resolve().parents:
        if folder.match("*--*/snapshots"):
            yield from ((home / "blobs").resolve() for home in folder.parents[:2])


def _bring_in(tensor: TensorProto, model: Path | None) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, what = entries.get("location", ""), f"the weights {tensor.name!r}"
    if model is None:
        raise InputError(f"{what} are in another file; give the model's file name")
    path = Path(os.path.realpath(model.parent / location.replace("\0", "")))
    if Path(location).is_absolute() or not any(map(path.is_relative_to, _homes(model))):
        raise InputError(f"{what} are in {location!r}, which is outside the model's folder")
    if not path.is_file():
        raise InputError(f"{what} are in {location!r}, and {model.parent} has no such file")
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", size - offset))
        except ValueError:
            offset = length = -1
        if not 0 <= offset <= offset + length <= size:
            raise InputError(f"{location!r} is truncated: {what} lie outside it")
        file.seek(offset)
        tensor.raw_data = file.read(min(length, 16 * prod(tensor.dims)))
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]
