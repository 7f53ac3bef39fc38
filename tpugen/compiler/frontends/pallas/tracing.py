"""Goes through a body's equations, and keeps what each name stands for.

A value stays a formula until something needs it in a block. Pallas's values never change, so
before a ref is written, each live formula that still reads it is computed.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.pallas import scalars, tiles
from tpugen.compiler.frontends.pallas.syntax import (
    Access,
    Body,
    Equation,
    Kernel,
    Name,
    Reshaped,
    Slice,
)
from tpugen.compiler.frontends.pallas.temporaries import Temporaries
from tpugen.compiler.frontends.pallas.tiles import Tile
from tpugen.compiler.frontends.pallas.views import View, copy
from tpugen.kernels.errors import KernelError
from tpugen.kernels.ir.expressions import Value, Word
from tpugen.kernels.lang.arrays import Array, lift, post_order
from tpugen.kernels.lang.emitter import Storage
from tpugen.kernels.lang.refs import Read

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
# Each takes the tracer, the equation and its operands.
RULES: dict[str, Callable[..., Any]] = {}
_LONGEST_SCALAR, _LONGEST_FORMULA, _CHEAP = 8, 48, 2


def rule(names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


class Placed(InputError):
    """It has the user's line, and the error that it stands for as its cause."""


class Tracer:
    """``exact`` is for the highest precision.

    A race on a ref of explicit DMA is explained by where it was read, so ``origins`` has those
    places for each value.
    """

    def __init__(self, lowering: Temporaries, kernel: Kernel, *, exact: bool) -> None:
        self.lowering, self.k, self.chip = lowering, lowering.emitter, lowering.chip
        self.kernel, self.exact = kernel, exact
        self.values: dict[Name, Any] = {}
        self.ids: Sequence[Value] = ()
        self.extents: Sequence[Value] = ()
        self.partition: Value = 0  # this chip's number in the mesh
        self.links: Any = None  # the `Links` of a kernel that sends
        self.barrier: View | None = None  # the barrier semaphore, once it is asked for
        self.instead: dict[Equation, Callable[..., Any]] = {}  # rules for single equations
        self.origins: dict[Name, Sequence[str]] = {}
        self._own: dict[Name, None] = {}  # the names of the innermost block of code
        self._outer: set[Array] = set()  # all that is alive outside it
        self._dying: Collection[Name] = ()
        self._scope = ""
        lowering.in_use = lambda: self._storages(self._alive(self.values))

    @contextmanager
    def frame(self) -> Iterator[None]:
        """For a block of code that may run again, or not at all."""
        before = self._own, self._outer, self._dying, self._scope
        self._own, self._outer = {}, self._outer | set(self._nodes(self._alive(self.values)))
        with self.lowering.holding(self.lowering.in_use()):
            yield
        for name in self._own:
            self.values.pop(name, None)
        self._tag(before[3])
        self._own, self._outer, self._dying, _ = before

    def bind(self, names: Sequence[Name], values: Sequence[Any]) -> None:
        self.values.update(zip(names, values, strict=True))
        self._own.update(dict.fromkeys(names))

    def run(self, body: Body, arguments: Sequence[Any] = ()) -> list[Any]:
        """Its results stay alive until the frame ends."""
        self.bind(body.arguments, arguments)
        made = {*body.arguments, *(name for x in body.equations for name in x.results)}
        last = {name: x for x in body.equations for name in (*x.results, *x.names)}
        for x in body.equations:
            names = (y for y in (*x.names, *x.results) if y in made and y not in body.results)
            self._dying = dying = [y for y in names if last[y] is x and not y.memory]
            self._equation(x)
            for name in dying:
                self.values.pop(name, None)
        self._dying = ()
        return [self.values[name] for name in body.results]

    def _equation(self, x: Equation) -> None:
        origins = [*dict.fromkeys(y for name in x.operands for y in self.origins.get(name, ()))]
        refs = " and ".join(y.ref.label for y in x.accesses[:2])
        own = f"{x.name}{' of ' * bool(refs)}{refs} at {x.place}"
        self._tag(x.scope)
        try:
            with self.k.site(", from ".join([own, *origins])), self.lowering.step():
                function = self.instead.get(x, RULES[x.name])
                results = function(self, x, *(self.values[y] for y in x.operands))
                if x.results:
                    self.bind(x.results, results if isinstance(results, list) else [results])
                for value in (self.values[name] for name in x.results):
                    if isinstance(value, Tile) and self._cost(value.array) > _LONGEST_FORMULA:
                        self.lowering.keep(value.array)
        except Placed:
            raise
        except InputError as error:
            reason = error.reason if isinstance(error, KernelError) else error
            raise Placed(f"{reason}: {own}") from error
        watched = [own for y in x.accesses if x.name == "get" and y.ref in self.kernel.copied]
        lazy = x.name != "dot_general" and not x.bodies
        self.origins |= dict.fromkeys(x.results, (watched + origins)[:2] * lazy)

    def _tag(self, scope: str) -> None:
        if scope != self._scope:
            self.lowering.tag(scope)
        self._scope = scope

    def _cost(self, x: Array) -> int:
        """The operations that it would take to compute it now."""
        return sum(bool(self._inner(y)) for y in self._nodes([x]))

    def is_cheap(self, x: Array) -> bool:
        """Whether it is quicker to compute again than to store."""
        return self._cost(x) <= _CHEAP

    def _inner(self, x: Array) -> Sequence[Array]:
        return () if self.lowering.stored(x) else x.operands

    def _nodes(self, roots: Iterable[Array]) -> Iterator[Array]:
        return post_order(roots, self._inner)

    def _alive(self, names: Iterable[Name]) -> list[Array]:
        alive = (x for name in names if isinstance(x := self.values.get(name), Tile))
        return [y for x in alive for y in (x.array, x.rounded) if y is not None]

    def _storages(self, roots: Iterable[Array]) -> set[Storage]:
        return {ref.storage for ref in map(self.lowering.stored, self._nodes(roots)) if ref}

    def protect(
        self, refs: Iterable[Any], *, dying: bool = False, new: Array | None = None
    ) -> None:
        """Before those are written, perhaps with a ``new`` value that will then be read from there.

        Operands that end with this equation are left alone, unless it is for the ``dying`` too.
        """
        doomed = {x.storage for x in refs if isinstance(x, View)}

        def skips(x: Array) -> bool:
            return x is new or x in self._outer

        for x in self._alive([y for y in self._own if dying or y not in self._dying]):
            nodes = post_order([x], lambda y: () if skips(y) else self._inner(y))
            blocks = (self.lowering.stored(y) for y in nodes if not skips(y))
            if any(block and block.storage in doomed for block in blocks):
                self._detach(x)

    def _detach(self, x: Array) -> None:
        """Gives it a block of its own. Formulas that have it as an operand then read that."""
        block = tiles.new_block(x.dtype, x.shape)
        self.lowering.write(block, replace(x, dtype="int32") if x.dtype == "bool" else x)
        x.kind, x.operands, x.home = self.lowering.now(block), (), None

    def write(self, view: View, x: Tile) -> None:
        array, block = (x := tiles.flat(x)).array, view.block(self.lowering)
        stays = block and (block.dtype, block.shape) == (array.dtype, array.shape)
        self.protect([view], new=array if stays and not isinstance(array.kind, Read) else None)
        tiles.write(view, x)

    def view(self, access: Access) -> View:
        """The chip checks any index that it computes."""
        view: View = self.values[access.ref]
        for step in access.steps:
            if isinstance(step, Reshaped):
                if not (same := view.reshaped(step.shape)):
                    raise InputError(
                        "a ref's rows have gaps between them, so it cannot be reshaped"
                    )
                view = same
                continue
            for axis, item in enumerate(step):
                start, size, stride = item if isinstance(item, Slice) else (item, 1, 1)
                start = self.scalar(self.values[start]) if isinstance(start, Name) else int(start)
                room = view.shape[axis] - (size - 1) * stride
                self.k.require_within([(start, room)])
                view = view.part(axis, start, size, stride)
            view = view.along([n for n, item in enumerate(step) if isinstance(item, Slice)])
        return view

    def word(self, value: Value) -> Word:
        """``value`` as it is now. Scalars wait in SMEM, so that no kernel runs out of registers."""
        self.k.write_word(address := self.k.smem(4), value)
        return Word(address)

    def scalar(self, x: Value | Tile) -> Value:
        """A value of the vector unit comes by DMA, for which the scalar unit must wait."""
        if not isinstance(x, Tile):
            return self.word(x) if scalars.length(x) > _LONGEST_SCALAR else x
        floats = x.array.dtype not in ("bool", "int32", "int8", "uint8")
        array = x.array.bitcast("int32") if floats else x.array.astype("int32")
        if (bits := tiles.bits_of(x.array if floats else array)) is not None:
            return scalars.narrowed(bits, "int32")
        self.lowering.write(block := tiles.new_block("int32", (1, 1)), array)
        copy(self.k, View.of_block(block, ()), word := View.in_smem(self.k, ()))
        return Word(word.address)

    def tile(self, x: Value | Tile, name: Name) -> Tile:
        if isinstance(x, Tile):
            return x
        if name.dtype == "bool":
            return Tile(lift(bool(x)) if isinstance(x, int) else lift(x) != 0, ())
        return Tile(lift(x), ())
