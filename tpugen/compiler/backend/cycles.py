"""Roughly how long each kernel keeps the MXUs, the lanes and the links busy."""

from math import prod

from tpugen.arch.chip import Chip
from tpugen.arch.formats import BF16
from tpugen.arch.timing import vector_cycles
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.ir.operations import Attention, Collective, Contract, Op, Pattern
from tpugen.compiler.ir.types import stored_itemsize
from tpugen.compiler.ir.value import Node, Value

_KERNEL_CYCLES, _COLLECTIVE_CYCLES = 300, 1500  # for one that has next to nothing to do
_TURNING = 2.5  # cycles for each vector of a transposition


def read_bytes(x: Value) -> int:
    return x.compact().size * stored_itemsize(x.dtype)


def link_cycles(chip: Chip, node: Node) -> float:
    """Those in which the links carry a collective."""
    op = node.op
    assert isinstance(op, Collective)
    size = max(map(read_bytes, (Value.of(node), *node.operands)))
    chips = len(op.groups[0])
    if op.pattern is Pattern.PERMUTE:
        return size / chip.link_width
    moved = size * (1 - 1 / chips) * (1 + (op.pattern is Pattern.ALL_REDUCE))
    return moved / chip.link_width / min(chip.links, chips)


def mxu_cycles(chip: Chip, kernel: Kernel) -> float:
    root, peak = kernel.root, chip.peak_macs(BF16 if chip.has_floats else next(iter(chip.rates)))
    if (product := kernel.product) and isinstance(product.op, Contract):
        return product.size * prod(product.operands[1].shape[product.op.batch + 1 :]) / peak
    return (
        2 * root.size * root.operands[1].shape[-2] / peak if isinstance(root.op, Attention) else 0
    )


def lane_cycles(chip: Chip, kernel: Kernel) -> float:
    vectors = prod(kernel.shape) // chip.size
    return vector_cycles(chip, vectors, chip.size, kernel.bundles(chip.size)) / chip.cores


def outlasts_mxus(chip: Chip, kernel: Kernel) -> bool:
    """Or comes near enough to that to hold them up."""
    return 2 * lane_cycles(chip, kernel) > mxu_cycles(chip, kernel)


def rough_cycles(chip: Chip, kernel: Kernel) -> float:
    if isinstance((root := kernel.root).op, Collective):
        return link_cycles(chip, root) + _COLLECTIVE_CYCLES
    moving = (
        max(sum(map(read_bytes, kernel.all_leaves)), read_bytes(Value.of(root))) / chip.port_bytes
    )
    if root.op is Op.COPY and root.operands[0].strides[-1:] > (1,):
        moving = _TURNING * root.size / chip.size
    return (
        max(mxu_cycles(chip, kernel), lane_cycles(chip, kernel), moving / chip.cores)
        + _KERNEL_CYCLES
    )
