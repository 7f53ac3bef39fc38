"""Makes refs, reads them and writes them."""

from dataclasses import replace
from typing import Any

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.pallas import tiles
from tpugen.compiler.frontends.pallas.syntax import Equation, Memory, Name
from tpugen.compiler.frontends.pallas.tiles import Tile
from tpugen.compiler.frontends.pallas.tracing import Tracer, rule
from tpugen.compiler.frontends.pallas.views import View, as_matrix
from tpugen.compiler.ir.types import STORED_AS, kind_of
from tpugen.kernels.ir.expressions import Word
from tpugen.kernels.lang.arrays import lift
from tpugen.kernels.lang.extents import ONE, Extent

# A semaphore has the last ticket of each queue that copies, and two counts.
SEMAPHORE_WORDS = 5


class TooNarrow(Exception):
    """A scratch block that was given one column has been written with several."""

    def __init__(self, ref: Name) -> None:
        self.ref = ref


def allocate(t: Tracer, ref: Name, *, narrow: bool = False) -> View:
    """It starts as zeros, so that what a kernel leaves unwritten is the same on every back end.

    A TPU has no blocks of one column, so kernels repeat each row's peak or total across 128. One
    that is ``narrow`` holds a single column for all.
    """
    if ref.memory is Memory.SMEM:
        return View.in_smem(t.k, ref.shape, zeroed=True)
    if ref.memory is Memory.SEMAPHORES:
        words = View.in_smem(t.k, (*ref.shape, SEMAPHORE_WORDS), zeroed=True)
        return words.along(range(len(ref.shape)))
    if ref.memory is Memory.HBM:
        raise InputError(f"{ref.label} is scratch in HBM; make it an output")
    rows, columns = map(Extent.of, as_matrix(ref.shape))
    block = t.lowering.block(STORED_AS[ref.dtype], rows, ONE if narrow else columns)
    t.lowering.write(block, 0)
    view = View.of_block(block, ref.shape)
    return replace(view, strides=(*view.strides[:-1], 0)) if narrow else view


def _view(t: Tracer, e: Equation) -> View:
    view = t.view(e.accesses[0])
    if view.memory is Memory.HBM:
        raise InputError("a ref in HBM can only be copied, with pltpu.async_copy")
    if view.memory is Memory.SMEM and view.shape:
        raise InputError("SMEM takes one scalar at a time")
    return view


@rule("get")
def get(t: Tracer, e: Equation) -> Any:
    view, dtype = _view(t, e), e.results[0].dtype
    if view.memory is Memory.VMEM:
        return tiles.read(view, dtype)
    word = Word(view.address)
    word = t.word(word) if e.accesses[0].ref in t.kernel.written else word
    return Tile(lift(word).bitcast("float32"), ()) if kind_of(dtype) == "f" else word


@rule("set")
def set_(t: Tracer, e: Equation, x: Any) -> None:
    view, ref = _view(t, e), e.accesses[0].ref
    if view.memory is Memory.SMEM:
        return t.k.write_word(view.address, t.scalar(x))
    x = tiles.flat(t.tile(x, e.operands[0]))
    whole_rows = view.shape[-1:] == ref.shape[-1:] and view.strides[-1:] == (0,)
    if t.values[ref].strides[-1:] == (0,) and (x.array.columns.most > 1 or not whole_rows):
        raise TooNarrow(ref)
    t.write(view, x)


@rule("run_scoped")
def run_scoped(t: Tracer, e: Equation) -> list[Any]:
    (body,) = e.bodies
    return t.run(body, [allocate(t, ref) for ref in body.arguments])


@rule("program_id")
def program_id(t: Tracer, e: Equation) -> Any:
    return t.ids[e.settings["axis"]]


@rule("num_programs")
def num_programs(t: Tracer, e: Equation) -> Any:
    return t.extents[e.settings["axis"]]
