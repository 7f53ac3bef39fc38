"""Opens a model, and the files beside it that hold its weights."""

import os
from collections.abc import Iterator
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper
from onnx.external_data_helper import uses_external_data

from tpugen.arch.errors import InputError
from tpugen.arch.files import read_bytes, reading

ModelSpec = str | os.PathLike[str] | ModelProto
_MAX_FILE_BYTES = 2 << 30  # protobuf's own limit


class Source:
    """A model. Weights in other files stay there until they are asked for."""

    def __init__(self, model: ModelSpec, *, most_elements: int) -> None:
        if not isinstance(model, ModelProto | str | os.PathLike):
            kind = type(model).__name__
            raise InputError(f"a model is a file's name or a ModelProto, not a {kind}")
        self._path = path = None if isinstance(model, ModelProto) else Path(model)
        self.proto = proto = model if isinstance(model, ModelProto) else _parse(Path(model))
        if not (proto.graph.output and proto.opset_import):
            raise InputError(f"{path or 'the model'} is not an ONNX model, or is truncated")
        held = (x for function in proto.functions for x in _held(list(function.node)))
        tensors = [*_tensors(proto.graph), *held]
        if (weights := sum(prod(tensor.dims) for tensor in tensors)) > most_elements:
            raise InputError(
                f"the model is too big for the chip: it has {weights:,} weights, and there is room "
                f"for {most_elements:,} bytes"
            )
        self._external = [_Span.of(x, path) for x in tensors if uses_external_data(x)]
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if (size := sum(span.length for span in self._external)) > memory:
            raise InputError(
                f"the model's weights take {size:,} bytes, and this machine has {memory:,}"
            )

    def array(self, tensor: TensorProto) -> np.ndarray:
        whole = tensor
        if uses_external_data(tensor):
            data = _Span.of(tensor, self._path).read()
            whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        try:
            return numpy_helper.to_array(whole)
        except (ValueError, TypeError, KeyError):
            raise InputError(f"the tensor {tensor.name!r} is damaged or truncated") from None

    def digest(self) -> bytes:
        """Of all that it computes. It goes piece by piece, as protobuf writes at most 2 GiB."""
        whole, graph = sha256(), self.proto.graph
        lists = (graph.input, graph.output, graph.node, graph.initializer, graph.sparse_initializer)
        for messages in (*lists, self.proto.opset_import, self.proto.functions):
            whole.update(len(messages).to_bytes(8))
            for message in messages:
                whole.update(sha256(message.SerializeToString()).digest())
        for span in self._external:
            whole.update(sha256(span.read()).digest())
        return whole.digest()


def read_tensor(path: Path) -> tuple[str, np.ndarray]:
    """Its name and its contents, as the model zoo ships inputs."""
    try:
        tensor = TensorProto.FromString(read_bytes(path, _MAX_FILE_BYTES))
        if uses_external_data(tensor):
            raise InputError(f"{path} keeps its data in another file; save it whole")
        return tensor.name, numpy_helper.to_array(tensor)
    except InputError:
        raise
    except (DecodeError, ValueError, TypeError, KeyError):
        raise InputError(f"{path} is not a tensor of ONNX's, or is truncated") from None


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


class _Span(NamedTuple):
    """Where a tensor's bytes are."""

    path: Path
    offset: int
    length: int

    @classmethod
    def of(cls, tensor: TensorProto, model: Path | None) -> Self:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, what = entries.get("location", ""), f"the weights {tensor.name!r}"
        if model is None:
            raise InputError(f"{what} are in another file; give the model's file name")
        path = Path(os.path.realpath(model.parent / location.replace("\0", "")))
        if Path(location).is_absolute() or not any(map(path.is_relative_to, _homes(model))):
            raise InputError(f"{what} are in {location!r}, which is outside the model's folder")
        if not path.is_file():
            raise InputError(f"{what} are in {location!r}, and {model.parent} has no such file")
        size = path.stat().st_size
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", size - offset))
        except ValueError:
            offset = length = -1
        if not 0 <= offset <= offset + length <= size:
            raise InputError(f"{location!r} is truncated: {what} lie outside it")
        return cls(path, offset, min(length, 16 * max(prod(tensor.dims), 0)))

    def read(self) -> bytes:
        with reading(self.path), self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)
