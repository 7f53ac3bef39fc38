"""Branches and loops. What they hand on waits in blocks and words of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tpugen.compiler.frontends.pallas import scalars, tiles
from tpugen.compiler.frontends.pallas.syntax import Body, Equation, Name
from tpugen.compiler.frontends.pallas.tiles import Tile
from tpugen.compiler.frontends.pallas.tracing import Tracer, rule
from tpugen.compiler.frontends.pallas.views import View, as_matrix
from tpugen.compiler.ir.types import kind_of
from tpugen.kernels.ir.expressions import Word


class _Carriers:
    """A vector stands upright, as it mostly comes from a reduction along rows."""

    def __init__(self, t: Tracer, names: Sequence[Name]) -> None:
        self._t, self._names, self._places = t, names, list[View | int]()
        for x in names:
            if x.shape or kind_of(x.dtype) == "f":
                shape = (*x.shape, 1) if len(x.shape) == 1 else x.shape
                self._places.append(
                    View.of_block(tiles.new_block(x.dtype, as_matrix(shape)), shape)
                )
            else:
                self._places.append(t.k.smem(4))

    def read(self) -> list[Any]:
        return [
            Word(place)
            if isinstance(place, int)
            else Tile(tiles.read(place, x.dtype).array, x.shape, upright=len(x.shape) == 1)
            for place, x in zip(self._places, self._names, strict=True)
        ]

    def write(self, values: Sequence[Any]) -> None:
        """Formulas may read the words, so those change last, and all at once."""
        t, words = self._t, dict[int, Any]()
        for place, x, name in zip(self._places, values, self._names, strict=True):
            if isinstance(place, int):
                words[place] = t.scalar(x)
            else:
                t.write(place, tiles.reshaped(t.tile(x, name), place.shape))
        changed = {
            n: x
            for n, x in words.items()
            if not (isinstance(x, Word) and scalars.is_number(x.address, n))
        }
        held = {
            n: x if isinstance(x, int) or len(changed) == 1 else t.word(x)
            for n, x in changed.items()
        }
        for place, x in held.items():
            t.k.write_word(place, x)


def _before(t: Tracer, e: Equation) -> None:
    """Nothing can be saved from within, where the code may not run."""
    written = e.written | t.kernel.copied if e.written & t.kernel.copied else e.written
    t.protect((t.values.get(ref) for ref in written), dying=True)
    for x in (t.values.get(name) for name in e.names if e.name != "cond"):
        if isinstance(x, Tile) and not t.is_cheap(x.array):  # once, and not in every pass
            t.lowering.keep(x.array)


@rule("cond")
def cond(t: Tracer, e: Equation, which: Any) -> list[Any]:
    if isinstance(which := t.scalar(which), int):
        return t.run(e.bodies[which])
    _before(t, e)
    results = _Carriers(t, e.results)
    for number, body in enumerate(e.bodies):
        if body.equations or body.results:
            with t.k.when(which == number), t.frame():
                results.write(t.run(body))
    return results.read()


def _started(t: Tracer, e: Equation, initial: Sequence[Any]) -> _Carriers:
    """It writes copies, or else the values would take the carriers for their own blocks."""
    copies = [replace(x, array=replace(x.array)) if isinstance(x, Tile) else x for x in initial]
    (carried := _Carriers(t, e.results)).write(copies)
    return carried


def _pass(t: Tracer, body: Body, carried: _Carriers) -> None:
    with t.frame():
        carried.write(t.run(body, carried.read()))


@rule("scan")
def scan(t: Tracer, e: Equation, *initial: Any) -> list[Any]:
    _before(t, e)
    carried = _started(t, e, initial)
    with t.lowering.loop(0, e.settings["length"], 1):
        _pass(t, e.bodies[0], carried)
    return carried.read()


@rule("while")
def while_(t: Tracer, e: Equation, *initial: Any) -> list[Any]:
    """It is a counted loop, whose end moves on by one for as long as the test holds."""
    _before(t, e)
    carried = _started(t, e, initial)
    (test, body), stop = e.bodies, t.k.smem(4)

    def extend(passes: Any) -> None:
        with t.frame():
            t.k.write_word(stop, t.scalar(*t.run(test, carried.read())) + passes)

    extend(0)
    with t.lowering.loop(0, Word(stop), 1):
        _pass(t, body, carried)
        extend(Word(stop))
    return carried.read()
