"""Lets the MXUs and the vector unit work at once on a chain such as attention's.

Each engine takes its commands in order, so a product, a softmax and another product would follow
one another. Where rows are independent, the chain is cut into bands of rows instead, and each band
runs a little behind the one before.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from tpugen.compiler.frontends.pallas.arithmetic import ELEMENTWISE
from tpugen.compiler.frontends.pallas.syntax import Access, Body, Equation, Memory, Name, Slice

_MOST_BANDS = 8
_LAG = 2  # bands by which a stage follows the one before, as a product's sums come late
_LEAST_TILES = 2  # in a band's height. With fewer, the MXUs would wait for their weights


def _by_rows(x: Equation, rows: int) -> list[Name] | None:
    """The operands that are cut with it, if it can be cut."""
    shape, settings = (*x.results, *x.operands, Name("", ()))[0].shape, x.settings
    if len(shape) not in (1, 2) or shape[0] != rows:
        return None
    tall = [y for y in x.operands if y.shape[:1] == (rows,)]
    match x.name:
        case "dot_general":
            (summed, _), (batch, _) = settings["dimension_numbers"]
            apart = x.operands[0] is not x.operands[1] and len(x.operands[0].shape) == 2
            return tall[:1] if apart and tuple(summed) == (1,) and not batch else None
        case "get" | "set":
            return tall if x.accesses[0].ref.memory is Memory.VMEM else None
        case "broadcast_in_dim":
            return tall if tuple(settings["broadcast_dimensions"][:1]) == (0,) else []
        case "slice" | "tile" | "concatenate" | "reshape" | "squeeze":
            return tall if len(tall) == len(x.operands) and not settings.get("dimensions") else None
        case name if name.startswith("reduce_"):
            return (
                tall if tuple(settings["axes"]) == (1,) and len(x.operands[0].shape) == 2 else None
            )
        case name if name in ELEMENTWISE or name in ("convert_element_type", "iota"):
            return tall
    return None


def _to_cut(run: Sequence[Equation], rows: int) -> dict[Equation, list[Name]] | None:
    """The products, what follows from them, and what only those need. The rest can go first."""
    cut: dict[Equation, list[Name]] = {}
    for x in run:
        follows = [y for y in x.operands if y.maker in cut]
        if follows or x.name in ("dot_general", "set"):
            if (tall := _by_rows(x, rows)) is None or not set(follows) <= set(tall):
                return None
            cut[x] = tall
    for x in reversed(run):
        readers = [(y, name) for name in x.results for y in name.readers]
        if (
            all(name in cut.get(y, ()) for y, name in readers)
            and (tall := _by_rows(x, rows)) is not None
        ):
            cut[x] = tall
    written = {x.accesses[0].ref: x.accesses[0] for x in run if x.name == "set"}
    touching = ((x, y) for x in run for y in x.accesses if y.ref in written)
    return cut if all(x in cut and y == written[y.ref] for x, y in touching) else None


class _Band:
    def __init__(self, cut: dict[Equation, list[Name]], start: int, height: int) -> None:
        self._cut, self._start, self._height = cut, start, height
        self.names: dict[Name, Name] = {}

    def equations(self, x: Equation) -> Iterator[Equation]:
        for name in (y for y in self._cut[x] if y not in self.names):
            starts = (self._start, *[0] * len(name.shape[1:]))
            settings = {"start_indices": starts, "strides": None}
            yield Equation("slice", [name], [self._own(name)], settings, x.place, x.scope)
        operands = [self.names[y] if y in self._cut[x] else y for y in x.operands]
        shape = (*x.results, *x.operands)[0].shape
        step = [Slice(self._start, self._height), *(Slice(0, n) for n in shape[1:])]
        accesses = [Access(y.ref, [*y.steps, step]) for y in x.accesses]
        counts = x.name == "iota" and x.settings["dimension"] == 0
        settings = {**x.settings, "start": self._start} if counts else x.settings
        results = [*map(self._own, x.results)]
        yield replace(x, operands=operands, results=results, settings=settings, accesses=accesses)

    def _own(self, name: Name) -> Name:
        self.names[name] = Name(name.dtype, (self._height, *name.shape[1:]))
        return self.names[name]


def _interleaved(run: list[Equation], size: int) -> list[Equation]:
    products = [x for x in run if x.name == "dot_general" and x.results[0].shape]
    rows = products[0].results[0].shape[0] if products[1:] else 0
    counts = (n for n in range(2, _MOST_BANDS + 1) if rows % (n * size) == 0)
    count = max((n for n in counts if rows >= n * _LEAST_TILES * size), default=1)
    if count == 1 or not (cut := _to_cut(run, rows)):
        return run
    stages: list[list[Equation]] = [[]]
    for x in (x for x in run if x in cut):
        stages[-1].append(x)
        stages += [[]] * (x.name == "dot_general")
    bands = [_Band(cut, start, rows // count) for start in range(0, rows, rows // count)]
    turns = sorted((band + _LAG * n, n, band) for band in range(count) for n in range(len(stages)))
    new = [x for x in run if x not in cut]
    new += (y for _, n, band in turns for x in stages[n] for y in bands[band].equations(x))
    for x in (x for x in run if x in cut and x.results):
        parts = [band.names[x.results[0]] for band in bands]
        new.append(Equation("concatenate", parts, x.results, {"dimension": 0}, x.place, x.scope))
    return new


def interleave(body: Body, size: int) -> None:
    """For arrays of that ``size``. The body must be pruned before, and again afterwards."""

    def is_plain(x: Equation) -> bool:
        return not x.bodies and (not x.written or x.name == "set")

    for inner in (y for x in body.equations for y in x.bodies):
        interleave(inner, size)
    runs = [(plain, list(run)) for plain, run in groupby(body.equations, is_plain)]
    body.equations = [x for plain, run in runs for x in (_interleaved(run, size) if plain else run)]
