"""What a DMA command reads and writes."""

from collections.abc import Collection, Mapping, Sequence

from tpugen.arch.address_map import ADDRESS_BITS, Space, locate
from tpugen.arch.commands import COUNTS, DST_STRIDES, SRC_STRIDES, Command, Operand
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.units import to_signed
from tpugen.models.memory import Access, Memory, Region
from tpugen.models.trap import Trap

Side = tuple[Space, Region]


def check_extents(operands: Mapping[Operand, int]) -> None:
    if not all(operands[extent] for extent in (Operand.LENGTH, *COUNTS)):
        raise Trap(Cause.BAD_EXTENT)


def sides(
    command: Command, operands: Mapping[Operand, int], spaces: Collection[Space]
) -> tuple[Side | None, Side]:
    """The source, if the command has one, and the destination, on a chip that has ``spaces``."""
    check_extents(operands)

    def side(low: Operand, high: Operand, strides: Sequence[Operand], may: Sequence[Space]) -> Side:
        address = operands[high] << 32 | operands[low]
        space, offset = locate(address)
        if address >> ADDRESS_BITS or space not in may or space not in spaces:
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE)
        loops = [
            (operands[c], to_signed(operands[s])) for c, s in zip(COUNTS, strides, strict=True)
        ]
        return space, Region(offset, operands[Operand.LENGTH], loops[::-1])

    destination = side(Operand.DST, Operand.DST_HI, DST_STRIDES, command.destinations)
    if not command.sources:
        return None, destination
    return side(Operand.SRC, Operand.SRC_HI, SRC_STRIDES, command.sources), destination


def copy(
    source: Side | None,
    destination: Side,
    memories: Mapping[Space, Memory],
    limits: Mapping[Space, int],
    access: Access,
    unit: Unit,
) -> None:
    """Copies, or zero-fills if there is no ``source``. ``limits`` has the bytes within reach."""
    used = [side for side in (source, destination) if side]
    if not all(region.fits(limits[space]) for space, region in used):
        raise Trap(Cause.ADDRESS_OUT_OF_RANGE, unit)
    if not all(region.fits(memories[space].capacity) for space, region in used):
        raise Trap(Cause.AXI_ERROR, unit)  # the host's limit reaches past the memory itself
    space, region = destination
    memories[space].check_writable(region)
    values = memories[source[0]].read(source[1], access) if source else 0
    memories[space].write(region, values, access)
