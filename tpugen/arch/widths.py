"""How much hardware works through the rows. Widths change timing, and never results."""

from tpugen.arch.chip import Chip
from tpugen.arch.commands import COMMANDS, Command
from tpugen.arch.formats import BF16
from tpugen.arch.options import Option, options_for, team_options
from tpugen.arch.units import ceil_div
from tpugen.arch.vector import ALUS, STEPS, Op


def vector_pipes(chip: Chip) -> int:
    """The rows that the vector unit takes in a cycle: one for each pair of ALUs in a sublane."""
    return chip.sublanes * chip.vector_alus // ALUS


def row_parts(chip: Chip) -> int:
    """The cycles that the vector unit takes over a row."""
    return chip.size // chip.lanes


def register_rows(chip: Chip) -> int:
    """The rows in a vector register. A routine takes as long for any fewer."""
    return STEPS * vector_pipes(chip)


def vmem_banks(chip: Chip) -> int:
    return chip.vmem_banks * chip.vmem_subbanks


def split_teams(chip: Chip, n: int) -> int:
    """The teams of MXUs that share the rows of a ``split`` matmul of ``n`` columns."""
    ports_each = ceil_div(n * chip.mxu_ports, chip.columns)
    return max(chip.mxu_ports >> (ports_each - 1).bit_length(), 1)


def unpacks(chip: Chip) -> bool:
    return chip.packed_weights and BF16 in chip.rates


def options_of(chip: Chip) -> frozenset[Option]:
    switches = {Option.RANDOM: chip.random, Option.MULTIPLIER: chip.multiplier}
    switches[Option.PARTITIONS] = bool(chip.sparsecores and chip.sparse_partitions)
    switches[Option.PACKED_WEIGHTS] = unpacks(chip)
    return team_options(chip.mxu_ports) | {option for option, has in switches.items() if has}


def commands_of(chip: Chip) -> list[Command]:
    queued = (command for command in COMMANDS.values() if command.queue in chip.queues)
    return [command for command in queued if unpacks(chip) or not command.packed]


def is_extended(chip: Chip) -> bool:
    """Whether it has ``set.ext``."""
    return Option.TWO_TEAMS in options_of(chip)


def vector_ops(chip: Chip) -> frozenset[Op]:
    """All that its ALUs can do."""
    has, floats = options_of(chip), chip.has_floats
    return frozenset(op for op in Op if options_for([op]) <= has and (floats or not op.is_float))
