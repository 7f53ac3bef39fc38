"""A module in plain Python, so that only its reader depends on MLIR's bindings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from tpugen.compiler.ir.strides import Shape

# Types that are not tensors. Any other that is not among the graph's is MLIR's own text.
TOKEN, TUPLE = "token", "tuple"


@dataclass(eq=False)
class Variable:
    """``readers`` has the instructions that take it."""

    dtype: str
    shape: Shape = ()
    maker: "Instruction | None" = None
    readers: list["Instruction"] = field(default_factory=list["Instruction"])

    @property
    def size(self) -> int:
        return prod(self.shape)


class Place(NamedTuple):
    """JAX's name for an operation, and its source ``line``, if that is known."""

    name: str = ""
    line: str = ""
    is_users: bool = False  # and not of an installed package

    def within(self, caller: "Place") -> "Place":
        better = (caller.is_users, bool(caller.line)) > (self.is_users, bool(self.line))
        return caller._replace(name=self.name) if better else self

    def __str__(self) -> str:
        return f"{self.name} at {self.line}" if self.line else self.name


@dataclass(eq=False)
class Instruction:
    """Its ``name`` has no dialect."""

    name: str
    place: Place
    operands: list[Variable]
    results: list[Variable]
    attributes: Mapping[str, Any]
    regions: list["Region"]


@dataclass(eq=False)
class Region:
    """A function, or the body of an instruction. That may read the variables round it."""

    arguments: list[Variable]
    instructions: list[Instruction]
    results: list[Variable]

    def walk(self, caller: Place | None = None) -> Iterator[tuple[Instruction, Place]]:
        for instruction in self.instructions:
            yield instruction, (place := instruction.place.within(caller or Place()))
            for region in instruction.regions:
                yield from region.walk(place)


@dataclass(frozen=True)
class Module:
    """A call has its function as its region. ``chips`` is the number that it is written for."""

    main: Region
    chips: int
    attributes: Mapping[str, Any]
