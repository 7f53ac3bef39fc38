"""What the host does round a program: how a user's arrays become its buffers, and come back."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tpugen.arch.errors import ChipFault, HazardError, InputError, unknown
from tpugen.arch.faults import Cause
from tpugen.compiler.ir.graph import Graph
from tpugen.compiler.ir.strides import Shape
from tpugen.compiler.ir.types import (
    HELD_AS,
    Unsupported,
    as_held,
    is_tensor_type,
    kind_of,
    numpy_type,
    type_name,
)
from tpugen.kernels.codegen.linker import LOADER_BYTES, Site
from tpugen.kernels.program import Program

OVERFLOWS = ".overflows"  # the output that has the flags
INPUT_LIMIT = 1 << 16  # of a scaled input, far past where any quantisation saturates
_BAD_INDICES = (Cause.BREAKPOINT, Cause.BAD_ID, Cause.BAD_OFFSET)


class Scaling(NamedTuple):
    """A float that the chip holds as an integer: that, times ``scale``, plus ``offset``."""

    scale: np.ndarray
    offset: np.ndarray


class Flag(NamedTuple):
    """It is raised if an int64 of ``layer`` has left the 32 bits that hold it."""

    layer: str
    is_output: bool  # if not, later layers may yet mask or undo the overflow


class Imported(NamedTuple):
    """From a front end: the graph, its inputs, and the names of those that decide a shape."""

    graph: Graph
    arrays: Mapping[str, np.ndarray]
    deciding: Collection[str] = ()


def _kind(dtype: np.dtype) -> str:
    """NumPy knows no kind for most of the narrow types."""
    name = type_name(dtype)
    return kind_of(name) if is_tensor_type(name) else dtype.kind.replace("u", "i")


def check_input_names(given: Any, declared: Collection[str]) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"give a dict of arrays by name; the model takes {', '.join(declared)}")
    for name in given:
        if name not in declared:
            raise unknown("input", name, declared)


def as_declared(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In a model's own type. Floats are rounded, and integers must fit."""
    if _kind(array.dtype) not in ("bif" if _kind(dtype) == "f" or not array.size else "bi"):
        raise InputError(f"{name} holds {array.dtype}; the model takes {dtype}")
    if array.dtype == dtype:
        return array
    array = as_held(array) if array.dtype.kind == "V" else array
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    back = as_held(converted) if dtype.kind == "V" else converted
    if _kind(dtype) != "f" and (outside := array[back != array]).size:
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
        if _kind(self.value.dtype) != "f" or _kind(array.dtype) not in "bif":
            return np.array_equal(array, self.value)
        with np.errstate(over="ignore"):
            return array.astype(self.value.dtype).tobytes() == self.value.tobytes()

    def encode(self, array: np.ndarray) -> np.ndarray:
        array = as_held(array)
        if self.scaling is None:
            return array
        steps = np.rint(np.nan_to_num(array * np.float32(1 / self.scaling.scale)))
        return np.asarray(steps.clip(-INPUT_LIMIT, INPUT_LIMIT)).astype(np.int32)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        array = stored.reshape(self.shape)
        if self.scaling:
            array = np.asarray(array * self.scaling.scale + self.scaling.offset)
        if HELD_AS.get(self.dtype) == "bf16":  # from which there is no direct way
            array = array.astype(np.float32)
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
    """Unless it ``is_model``, the ports are just the buffers of a program of any kind.

    ``sites`` has the code of its loops and of its indexing. It ``may_not_end`` if only the data
    bounds a loop.
    """

    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    flags: Sequence[Flag] = ()
    is_model: bool = True
    sites: Sequence[Site] = ()
    loops: Sequence[str] = ()
    may_not_end: bool = False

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

    def _at(self, pc: int) -> list[tuple[str, ...]]:
        """Code in two overlays may have the same address."""
        return [x.names for x in self.sites if x.start <= pc < x.stop]

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """A compiled model stops only for an index that is out of range, or at the host's limit."""
        try:
            yield
        except HazardError as error:
            places = [" or ".join(dict.fromkeys(x[-1] for x in self._at(pc))) for pc in error._pcs]
            lines = [
                f"\n  {how} {x}" for how, x in zip(("in", "against"), places, strict=False) if x
            ]
            raise HazardError("".join([str(error), *lines])) from None
        except ChipFault as fault:
            found = self._at(fault.pc)
            if fault.cause is Cause.HOST_ABORT and self.loops:
                found += [(x,) for x in self.loops if fault.pc < LOADER_BYTES]
                nests = (
                    " within ".join(repr(y) for y in x[::-1] if y in self.loops) for x in found
                )
                if loops := " or ".join(dict.fromkeys(filter(None, nests))):
                    fault.note = f"The loop {loops} had not ended; see max_cycles. {fault.note}"
            if not self.is_model or fault.cause not in _BAD_INDICES:
                raise
            layers = dict.fromkeys(repr(x[-1]) for x in found if x[-1] not in self.loops)
            raise InputError(
                "an index that the inputs lead to, such as a token's id or its position, is out "
                f"of range{' in ' * bool(layers)}{' or '.join(layers)}"
            ) from None

    def report_overflows(self, buffers: Mapping[str, np.ndarray]) -> None:
        """An error if an output is certainly wrong, and a warning if one may be."""
        values = buffers[OVERFLOWS] if self.flags else ()
        if raised := [flag for flag, value in zip(self.flags, values, strict=True) if value]:
            layers = ", ".join(dict.fromkeys(repr(flag.layer) for flag in raised))
            reason = f"the chip holds int64 in 32 bits, too few for {layers}"
            if any(flag.is_output for flag in raised):
                raise Unsupported(reason)
            warnings.warn(f"the results may be wrong: {reason}", RuntimeWarning, stacklevel=5)

    def to_json(self) -> dict[str, Any] | None:
        ports = {"inputs": self.inputs, "outputs": self.outputs}
        stored = {way: {n: x.to_json() for n, x in each.items()} for way, each in ports.items()}
        faults = {"sites": self.sites, "loops": self.loops, "may_not_end": self.may_not_end}
        return stored | {"flags": self.flags} | faults if self.is_model else None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        inputs, outputs = (
            {name: Port.from_json(x) for name, x in stored[way].items()}
            for way in ("inputs", "outputs")
        )
        return cls(
            inputs,
            outputs,
            [Flag(*x) for x in stored["flags"]],
            sites=[Site(int(a), int(b), tuple(names)) for a, b, names in stored.get("sites", ())],
            loops=list(stored.get("loops", ())),
            may_not_end=bool(stored.get("may_not_end")),
        )


@dataclass(frozen=True, eq=False)
class Compiled:
    """``example`` fills the program's buffers with the inputs that it was made for."""

    program: Program
    interface: Interface
    example: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, program: Program, example: Mapping[str, np.ndarray]) -> Self:
        return cls(program, Interface.of(program), example)
