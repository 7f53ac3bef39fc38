"""Whether a program suits a chip, and the HBM that it takes there."""

from tpugen.arch.address_map import PAGE_BYTES, Space
from tpugen.arch.chip import Chip
from tpugen.arch.errors import InputError
from tpugen.arch.options import Option, lack_of
from tpugen.arch.topology import LONE_CHIP, Topology
from tpugen.arch.units import format_bytes, round_up
from tpugen.arch.widths import options_of
from tpugen.kernels.program import Program


def footprint(program: Program) -> int:
    """The HBM that it takes: its buffers, and above them its data and its text."""
    parts = _buffer_bytes(program), len(program.data), len(program.text)
    return sum(round_up(part, PAGE_BYTES) for part in parts)


def _buffer_bytes(program: Program) -> int:
    return max((buffer.offset + buffer.nbytes for buffer in program.buffers.values()), default=0)


def check_program(chip: Chip, program: Program, topology: Topology = LONE_CHIP) -> None:
    """Refuses a program that was built for another chip or pod, or does not fit this one."""
    target = chip.kernel_target | {"pod": str(topology)}
    for key, value in program.target.items():
        if (actual := target.get(key)) != value:
            if key == "pod":
                raise InputError(
                    f"the program was built for a {value}, and this is a {actual}; give "
                    "ProgramBuilder this one's topology"
                )
            raise InputError(
                f"the program was built for {key} = {value}, but the chip has {actual}"
            )
    check_options(program, options_of(chip))
    if not program.text:
        raise InputError("the program has no code")
    for image, space in ((program.text, Space.IMEM), (program.data, Space.SMEM)):
        if len(image) > chip.capacity(space):
            raise InputError(
                f"the program needs {format_bytes(len(image))} of {space.name}, and the chip has "
                f"{format_bytes(chip.capacity(space))}"
            )
    if footprint(program) > chip.hbm:
        raise InputError(
            f"the program and its buffers of {format_bytes(_buffer_bytes(program))} do not fit "
            f"the chip's {format_bytes(chip.hbm)} of HBM"
        )


def check_options(program: Program, present: frozenset[Option]) -> None:
    if lacking := program.options - present:
        raise InputError(f"the program {lack_of(max(lacking))}")
