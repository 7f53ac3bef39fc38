"""What one chip has to do, as the estimator sees it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tpugen.arch.formats import Format
from tpugen.arch.topology import Topology
from tpugen.kernels.program import Program


class Matmul(NamedTuple):
    """``copies`` products. ``epilogue`` is the vector unit's steps for each vector of results."""

    m: int
    k: int
    n: int
    format: Format
    copies: float = 1
    transposed: bool = False
    epilogue: float = 0


class Stream(NamedTuple):
    """A pass over rows of ``length`` elements. Each vector takes ``steps`` of the vector unit."""

    rows: int
    length: int
    steps: float
    read_bytes: float
    written_bytes: float


class Attention(NamedTuple):
    heads: int
    queries: int
    keys: int
    depth: int
    format: Format


class Collective(NamedTuple):
    """``size`` is the bytes that each chip starts with."""

    name: str
    size: int
    topology: Topology


Item = Matmul | Stream | Attention | Collective


class Phase(NamedTuple):
    """Items that do not overlap, each so many times. ``hbm_bytes`` must all be held at once."""

    name: str
    items: Sequence[tuple[Item, float]]
    hbm_bytes: float
    tokens: int | None = None
    program: Callable[[], Program] | None = None  # which builds the very program, if there is one
