"""Features that a chip may lack. A program lists those that it needs."""

from collections.abc import Collection, Iterable

from tpugen.arch.documented import Documented
from tpugen.arch.vector import Op


class Option(Documented):
    """Its code is its bit in the ``options`` register, and in a bundle."""

    TWO_TEAMS = 0, "`set.ext`, `split`, and a `batch` of 2. It needs `mxu_ports` of 2 or more."
    FOUR_TEAMS = 1, "A `batch` of 4. It needs `mxu_ports` of 4 or more."
    EIGHT_TEAMS = 2, "A `batch` of 8. It needs `mxu_ports` of 8."
    RANDOM = 3, "The vector operation `random`. It needs `random: true`."
    MULTIPLIER = 4, "The vector operations `mul` and `requantize`. It needs `multiplier: true`."
    PARTITIONS = 5, "Partitions in `embed.update`. It needs `sparse_partitions` of 1 or more."
    PACKED_WEIGHTS = 6, "`matmul.packed`. It needs `packed_weights: true`, and bf16."


# Every chip of the first instruction set has these.
BASIC = frozenset({Option.RANDOM, Option.MULTIPLIER})
_NEEDS = {Op.RANDOM: Option.RANDOM, Op.MUL: Option.MULTIPLIER, Op.REQUANTIZE: Option.MULTIPLIER}


def team_options(teams: int) -> frozenset[Option]:
    """Those of MXUs that can work in so many teams."""
    counts = Option.TWO_TEAMS, Option.FOUR_TEAMS, Option.EIGHT_TEAMS
    return frozenset(counts[: teams.bit_length() - 1])


def options_for(ops: Iterable[int]) -> frozenset[Option]:
    """Those that the vector unit needs for ``ops``."""
    return frozenset(_NEEDS[Op(op)] for op in ops if op in _NEEDS)


def lack_of(option: Option) -> str:
    """The end of a message that refuses what needs ``option``."""
    meaning = option.meaning.replace("`", "")
    return f"needs the option {option.name.lower()}, which the chip lacks: {meaning}"


def isa_version_with(options: Collection[Option]) -> int:
    """That of a program which needs ``options``."""
    return 1 if set(options) <= BASIC else 2


def to_bits(options: Iterable[Option]) -> int:
    return sum(1 << option for option in options)


def from_bits(bits: int) -> frozenset[Option]:
    """Leaves out any that this release does not know."""
    return frozenset(option for option in Option if bits >> option & 1)
