"""Features past the first instruction set. A chip has some, and a program lists those it needs."""

from collections.abc import Collection, Iterable

from tpugen.arch.documented import Documented


class Option(Documented):
    """Its code is its bit in the ``options`` register, and in a bundle."""

    TWO_TEAMS = 0, "`set.ext`, `split`, and a `batch` of 2. It needs `mxu_ports` of 2 or more."
    FOUR_TEAMS = 1, "A `batch` of 4. It needs `mxu_ports` of 4 or more."
    EIGHT_TEAMS = 2, "A `batch` of 8. It needs `mxu_ports` of 8."


def team_options(teams: int) -> frozenset[Option]:
    """Those of MXUs that can work in so many teams."""
    return frozenset(option for option in Option if 2 << option <= teams)


def isa_version_with(options: Collection[Option]) -> int:
    """A chip or a program with no option is one of the first instruction set."""
    return 2 if options else 1


def to_bits(options: Iterable[Option]) -> int:
    return sum(1 << option for option in options)


def from_bits(bits: int) -> frozenset[Option]:
    """Leaves out any that this release does not know."""
    return frozenset(option for option in Option if bits >> option & 1)
