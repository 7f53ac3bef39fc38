"""What one chip has to do, as the estimator sees it."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

from tpugen.arch.chip import Chip
from tpugen.arch.formats import Format
from tpugen.arch.packed import Packed
from tpugen.arch.topology import LONE_CHIP, Topology
from tpugen.kernels.program import Program

_ROW = 256  # elements, which fill the lanes of any chip
NETWORK = "link to other slices"  # its cycles, in some work
ASIDE = " # "  # what follows this in a step's layer keeps it apart, and is not shown


class Matmul(NamedTuple):
    """``copies`` products. ``epilogue`` is the vector unit's steps for each vector of results."""

    m: int
    k: int
    n: int
    format: Format
    copies: float = 1
    transposed: bool = False
    epilogue: float = 0
    packed: Packed | None = None

    @property
    def weight_bytes(self) -> int:
        """Of each copy."""
        column = self.packed.lines(self.k) if self.packed else self.k * self.format.element_bytes
        return column * self.n


class Stream(NamedTuple):
    """A pass over rows of ``length`` elements. Each vector takes ``steps`` of the vector unit.

    The scalar unit finds so many ``indices`` for it.
    """

    rows: int
    length: int
    steps: float
    read_bytes: float
    written_bytes: float
    indices: int = 0

    @classmethod
    def flat(cls, elements: float, steps: float, read: float, written: float) -> "Stream":
        """Element by element, so that it can be cut into any rows."""
        return cls(ceil(elements / _ROW), min(ceil(elements), _ROW), steps, read, written)


class Attention(NamedTuple):
    """Keys have ``depth`` elements, and values ``width``. ``latent`` values lie in the keys."""

    heads: int
    queries: int
    keys: int
    depth: int
    width: int
    format: Format
    latent: bool = False

    @property
    def macs(self) -> int:
        return self.heads * self.queries * self.keys * (self.depth + self.width)

    @property
    def hbm_bytes(self) -> tuple[int, int]:
        """Those that it reads, and those that it writes."""
        each, key = self.heads * self.format.element_bytes, self.width * (not self.latent)
        read = self.queries * self.depth + self.keys * (self.depth + key)
        return each * read, each * self.queries * self.width


class Collective(NamedTuple):
    """``size`` is the bytes that each chip starts with."""

    name: str
    size: int
    topology: Topology


class Transfer(NamedTuple):
    """Over the data-centre network, which tpugen's chips leave to their hosts."""

    seconds: float


Item = Matmul | Stream | Attention | Collective | Transfer


class Step(NamedTuple):
    """Of the busiest chip. It takes ``stretch`` times as long as that works, as when a pipeline
    fills and drains. The mean chip has a ``share`` of its layer's work."""

    layer: str
    item: Item
    times: float = 1
    stretch: float = 1
    share: float = 1


class Sample(NamedTuple):
    """A program to replay, and the ``steps`` that it comes to, if those are not all of a phase."""

    program: Program
    topology: Topology = LONE_CHIP
    steps: Sequence[Step] | None = None


class Phase(NamedTuple):
    """``hbm_bytes`` must all be held at once, on each of the ``chips``.

    ``sample`` raises an :class:`InputError` to say why it has none. Without it, each step stands
    alone.
    """

    name: str
    steps: Sequence[Step]
    hbm_bytes: float
    tokens: int | None = None
    sample: Callable[[Chip], Sample] | None = None
    chips: int = 1


def product_work(format: Format, macs: float, peak: float) -> dict[str, float]:
    return {"macs": macs, f"macs_{format.name}": macs, "peak": macs / peak}
