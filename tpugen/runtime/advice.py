"""The change that would most relieve the engine that limits some work."""

from collections.abc import Iterator
from functools import lru_cache

from tpugen.arch.chip import Chip
from tpugen.arch.chip_file import load_chip
from tpugen.arch.errors import InputError
from tpugen.arch.widths import unpacks
from tpugen.runtime.limits import Limit, Work, demands

_Changes = Iterator[tuple[str, ...] | str]  # keys to raise together, or else words


def _mxus(chip: Chip, work: Work) -> _Changes:
    if work["drain"] > work["matmul"]:
        yield from (("mxu_ports",), "give each product a longer K")
    if 2 * work["peak"] * chip.cores < work["matmul"]:
        yield "fill the arrays, with a wider K and N"
    # An MXU with no port of its own can take other columns, but not other rows.
    yield from (("mxus", "mxu_ports"), ("mxus",), ("cores",), ("size",), "take more chips")


def _hbm(chip: Chip, work: Work) -> _Changes:
    moving = (work["load"] + work["store"]) * chip.port_bytes * chip.hbm_channels
    if 2 * work["hbm_bytes"] < moving:
        yield from (("hbm_channels",), "move longer runs, as each takes a whole row of the port")
    if chip.axi.ports * chip.axi.data_width < 8 * chip.port_bytes:
        yield from (("axi.data_width",), ("axi.ports",))
    yield from _ports(chip)
    yield ("hbm_channels",)
    yield "take a larger batch" + ", or narrower weights" * unpacks(chip)


def _ports(chip: Chip) -> _Changes:
    if chip.port_bytes < chip.row_bytes:
        yield from (("port_width", "axi.data_width"), ("port_width",))


def _changes(chip: Chip, limit: Limit, work: Work) -> _Changes:
    match limit:
        case Limit.MXU:
            yield from _mxus(chip, work)
        case Limit.HBM:
            yield from _hbm(chip, work)
        case Limit.VECTOR:
            yield from (("vector_lanes",), ("port_width", "vector_lanes"), ("sublanes",))
            yield from (("vector_alus",), ("cores",), "take more chips")
        case Limit.WEIGHTS:
            yield from (*_ports(chip), ("mxu_ports",), ("weight_rows",), "take a larger batch")
        case Limit.LINKS:
            yield from (("link_width",), "give each chip more work")
        case Limit.SPARSE:
            yield from (("sparsecores",), ("sparse_tiles",), "take more chips")
        case Limit.SCALAR:
            yield "give each command more work, in larger blocks"
        case Limit.LATENCY:
            yield "take a larger batch, or fuse the kernels"


@lru_cache(maxsize=256)
def _can_double(chip: Chip, keys: tuple[str, ...]) -> bool:
    now = chip.model_dump() | {f"axi.{name}": x for name, x in chip.axi}
    now |= {"vector_lanes": chip.lanes, "port_width": 8 * chip.port_bytes}
    try:
        load_chip(chip, overrides={key: 2 * now[key] for key in keys})
    except InputError:
        return False
    return True


def advice_for(chip: Chip, limit: Limit, work: Work, *, throttle: bool) -> str:
    """The first of the changes that would relieve it, and that the chip leaves open."""
    held, free = (demands(chip, work, throttle=x)[limit] for x in (throttle, False))
    if limit is Limit.HBM and held > free:
        return "raise hbm_gbps"
    found = next(
        x for x in _changes(chip, limit, work) if isinstance(x, str) or _can_double(chip, x)
    )
    return found if isinstance(found, str) else f"raise {' and '.join(found)}"
