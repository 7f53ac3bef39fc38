"""What the host does round a program: how a user's arrays become its buffers, and come back."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tpugen.arch.errors import ChipFault, InputError
from tpugen.arch.faults import Cause
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.types import numpy_type
from tpugen.kernels.program import Program

OVERFLOWS = ".overflows"  # the output that has the flags
INPUT_LIMIT = 1 << 16  # of a scaled input, far past where any quantisation saturates


class Scaling(NamedTuple):
    """A float that the chip holds as an integer: that, times ``scale``, plus ``offset``."""

    scale: np.ndarray
    offset: np.ndarray


class Flag(NamedTuple):
    """It is raised if an int64 of ``layer`` has left the 32 bits that hold it."""

    layer: str
    is_output: bool  # if not, later layers may yet mask or undo the overflow


def as_declared(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In a model's own type. Floats are rounded, and integers must fit."""
    if array.dtype.kind not in ("biuf" if dtype.kind == "f" or not array.size else "biu"):
        raise InputError(f"{name} holds {array.dtype}; the model takes {dtype}")
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    if dtype.kind != "f" and (outside := array[converted != array]).size:
        raise InputError(f"{name} holds {outside[0]}, and the model takes {dtype}")
    return converted


@dataclass(frozen=True)
class Port:
    """An input or an output, of ``dtype`` as the user sees it.

    An input has no ``buffer`` if the program never reads it. It may instead have decided a shape,
    and then it must always have that ``value``.
    """

    buffer: str | None
    dtype: str
    shape: Shape
    scaling: Scaling | None = None
    value: np.ndarray | None = None

    def admits(self, array: np.ndarray) -> bool:
        """Whether it is the ``value``, if there is one, once it has been rounded."""
        if self.value is None:
            return True
        if self.value.dtype.kind != "f" or array.dtype.kind not in "biuf":
            return np.array_equal(array, self.value)
        with np.errstate(over="ignore"):
            return array.astype(self.value.dtype).tobytes() == self.value.tobytes()

    def encode(self, array: np.ndarray) -> np.ndarray:
        if self.scaling is None:
            return array
        steps = np.rint(np.nan_to_num(array * np.float32(1 / self.scaling.scale)))
        return np.asarray(steps.clip(-INPUT_LIMIT, INPUT_LIMIT)).astype(np.int32)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        array = stored.reshape(self.shape)
        if self.scaling:
            array = np.asarray(array * self.scaling.scale + self.scaling.offset)
        return array.astype(numpy_type(self.dtype), copy=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "buffer": self.buffer,
            "dtype": self.dtype,
            "shape": self.shape,
            "scaling": self.scaling and [x.tolist() for x in self.scaling],
            "value": None if self.value is None else self.value.tolist(),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        dtype, shape, value = numpy_type(stored["dtype"]), tuple(stored["shape"]), stored["value"]
        scaling = stored["scaling"] and Scaling(*map(np.asarray, stored["scaling"]))
        value = None if value is None else np.asarray(value, dtype).reshape(shape)
        return cls(stored["buffer"], stored["dtype"], shape, scaling, value)


@dataclass(frozen=True)
class Interface:
    """Unless it ``is_model``, the ports are just the buffers of a program of any kind."""

    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    flags: Sequence[Flag] = ()
    is_model: bool = True

    @classmethod
    def of(cls, program: Program) -> Self:
        inputs, outputs = (
            {
                name: Port(name, x.dtype, x.shape)
                for name, x in program.buffers.items()
                if x.role not in ("internal", other)
            }
            for other in ("output", "input")
        )
        return cls(inputs, outputs, is_model=False)

    def encode(self, name: str, array: np.ndarray) -> np.ndarray:
        """What the input ``name`` puts in its buffer, if ``array`` suits it."""
        port = self.inputs[name]
        if not self.is_model:
            return array
        self.check_shape(name, array.shape)
        array = as_declared(name, array, numpy_type(port.dtype))
        if port.value is not None and not port.admits(array):
            raise InputError(
                f"{name} decides a shape, and the model was compiled for {port.value.tolist()}; "
                f"compile it again for {array.tolist()}"
            )
        return port.encode(array)

    def check_shape(self, name: str, shape: Shape) -> None:
        if shape != (own := self.inputs[name].shape):
            raise InputError(f"{name} has the shape {list(shape)}; the program takes {list(own)}")

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """A compiled model stops the chip only for an index that is out of range."""
        try:
            yield
        except ChipFault as fault:
            if not self.is_model or fault.cause not in (Cause.BREAKPOINT, Cause.BAD_ID):
                raise
            raise InputError(
                "an index that the inputs lead to, such as a token's id or its position, is out "
                "of range"
            ) from None

    def report_overflows(self, buffers: Mapping[str, np.ndarray]) -> None:
        """An error if an output is certainly wrong, and a warning if one may be."""
        values = buffers[OVERFLOWS] if self.flags else ()
        if raised := [flag for flag, value in zip(self.flags, values, strict=True) if value]:
            layers = ", ".join(dict.fromkeys(repr(flag.layer) for flag in raised))
            reason = f"the chip holds int64 in 32 bits, too few for {layers}"
            if any(flag.is_output for flag in raised):
                raise InputError(reason)
            warnings.warn(f"the results may be wrong: {reason}", RuntimeWarning, stacklevel=5)

    def to_json(self) -> dict[str, Any] | None:
        ports = {"inputs": self.inputs, "outputs": self.outputs}
        stored = {way: {n: x.to_json() for n, x in each.items()} for way, each in ports.items()}
        return stored | {"flags": self.flags} if self.is_model else None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        inputs, outputs = (
            {name: Port.from_json(x) for name, x in stored[way].items()}
            for way in ("inputs", "outputs")
        )
        return cls(inputs, outputs, [Flag(*x) for x in stored["flags"]])


@dataclass(frozen=True, eq=False)
class Compiled:
    """``example`` fills the program's buffers with the inputs that it was made for."""

    program: Program
    interface: Interface
    example: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, program: Program, example: Mapping[str, np.ndarray]) -> Self:
        return cls(program, Interface.of(program), example)
