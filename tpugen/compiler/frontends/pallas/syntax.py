"""A kernel as it is traced, with nothing of JAX left in it.

Calls are inlined, and a branch or a loop uses the names round it. So a ref has one name throughout.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from tpugen.compiler.ir.strides import Shape


class Memory(Enum):
    VMEM = auto()
    SMEM = auto()
    HBM = auto()
    SEMAPHORES = auto()


@dataclass(eq=False)
class Name:
    """A value, or a ref if it has a ``memory``. ``label`` is what the user calls that."""

    dtype: str
    shape: Shape
    memory: Memory | None = None
    label: str = ""
    maker: "Equation | None" = field(default=None, repr=False)
    readers: list["Equation"] = field(default_factory=list["Equation"], repr=False)


Number = Name | int


class Slice(NamedTuple):
    start: Number
    size: int
    stride: int = 1


class Reshaped(NamedTuple):
    shape: Shape


class Access(NamedTuple):
    """A part of a ref. Each of its ``steps`` is an index for every axis, or a new shape."""

    ref: Name
    steps: Sequence[Sequence[Number | Slice] | Reshaped] = ()

    @property
    def names(self) -> Iterator[Name]:
        items = (x for step in self.steps if not isinstance(step, Reshaped) for x in step)
        starts = (x.start if isinstance(x, Slice) else x for x in items)
        return (x for x in (self.ref, *starts) if isinstance(x, Name))


@dataclass(eq=False)
class Equation:
    """``place`` is the user's line, and ``scope`` has the named scopes round it."""

    name: str
    operands: Sequence[Name]
    results: Sequence[Name]
    settings: Mapping[str, Any]
    place: str
    scope: str
    accesses: Sequence[Access] = ()
    bodies: Sequence["Body"] = ()

    @cached_property
    def names(self) -> list[Name]:
        """All that it uses, within its bodies too."""
        inner = (x for body in self.bodies for x in body.names)
        indexed = (x for access in self.accesses for x in access.names)
        return list(dict.fromkeys([*self.operands, *indexed, *inner]))

    @property
    def written(self) -> set[Name]:
        """The refs that it may write. A wait stands for the copy that it ends."""
        own = {x.ref for x in self.accesses if self.name != "get"}
        return own.union(*(x.written for body in self.bodies for x in body.equations))


@dataclass(eq=False)
class Body:
    arguments: Sequence[Name]
    equations: list[Equation]
    results: Sequence[Name]

    @property
    def names(self) -> Iterator[Name]:
        yield from (name for x in self.equations for name in x.names)
        yield from self.results

    def walk(self) -> Iterator[Equation]:
        for x in self.equations:
            yield x
            for body in x.bodies:
                yield from body.walk()

    def prune(self) -> None:
        """Drops what has no effect, and links each name to its maker and its readers."""
        for name in self.names:
            name.readers = []
        self._prune()
        for x in self.walk():
            for name in x.results:
                name.maker = x
            for name in x.operands:
                name.readers.append(x)
        for body in (self, *(y for x in self.walk() for y in x.bodies)):
            for name in body.results:
                name.readers.append(_LEAVES)

    def _prune(self) -> None:
        needed, kept = set(self.results), list[Equation]()
        for x in reversed(self.equations):
            if x.bodies or x.written or not needed.isdisjoint(x.results):
                for body in x.bodies:
                    body._prune()
                x.__dict__.pop("names", None)
                needed.update(x.names)
                kept.append(x)
        self.equations = kept[::-1]


_LEAVES = Equation("result", (), (), {}, "", "")


@dataclass(frozen=True)
class Operand:
    """An array of the call, and the ``ref`` through which the body sees a block of it.

    The block has ``sizes``, with None for an axis that the ref lacks. ``index`` takes the grid's
    ids, and gives the block's place along each axis, in so many ``units`` of elements.
    """

    ref: Name
    shape: Shape
    sizes: Sequence[int | None]
    units: Sequence[int]
    index: Body


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its arguments are the ``grid``'s extents that are None, ``scalars``, and then ``inputs``.

    ``aliases`` has the argument that an output starts as. ``mesh`` has the axes of any shard_map.
    """

    name: str
    place: str
    grid: Sequence[int | None]
    parallel: Sequence[int]
    scalars: Sequence[Name]
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    scratch: Sequence[Name]
    body: Body
    aliases: Mapping[int, int]
    mesh: Mapping[str, int]

    @property
    def operands(self) -> list[Operand]:
        return [*self.inputs, *self.outputs]

    @cached_property
    def equations(self) -> list[Equation]:
        """With those of the index maps."""
        bodies = (self.body, *(x.index for x in self.operands))
        return [x for body in bodies for x in body.walk()]

    @property
    def is_remote(self) -> bool:
        return any(x.settings.get("device") is not None for x in self.equations)

    @cached_property
    def written(self) -> set[Name]:
        return {ref for x in self.body.equations for ref in x.written}

    @cached_property
    def copied(self) -> set[Name]:
        """The refs of explicit DMA."""
        return {y.ref for x in self.equations if "dma" in x.name for y in x.accesses}

    @cached_property
    def filled_first(self) -> set[Name]:
        """The refs that each step writes whole, before any other use of them."""
        found, seen = set[Name](), set[Name]()
        for x in self.body.equations:
            if x.name == "set" and prod(x.operands[0].shape) == prod(x.accesses[0].ref.shape):
                found |= {x.accesses[0].ref} - seen
            seen.update(x.names)
        return found
