"""What the library's kernels need of VMEM. Fusion and the memory plan are made before them."""

from math import prod

from tpugen.arch import timing
from tpugen.arch.chip import Chip
from tpugen.arch.formats import DTYPES
from tpugen.compiler.backend.fusion import Kernel
from tpugen.compiler.ir.operations import Attention, Contract, Custom
from tpugen.compiler.ir.types import stored_itemsize
from tpugen.compiler.ir.value import Node
from tpugen.kernels.ops.row_products import holds_whole_rows, room_for_rows

_STREAMING_ROWS = 2048  # for the short blocks of an element-wise kernel, four deep
_SLOTS, _TILES_HIGH = 4, 4  # of a product's blocks


def yields_whole_rows(chip: Chip, product: Node) -> bool:
    assert isinstance(product.op, Contract)
    (a, b), batch = product.operands, product.op.batch
    dense = a.is_dense and b.transpose(*b.order).is_dense
    plain = not batch and b.rank == 2 and dense and a.dtype != "float32"
    return plain and holds_whole_rows(chip, a.dtype, a.size // b.shape[1], *b.shape[::-1])


def spare_vmem(chip: Chip, kernel: Kernel) -> int:
    """What it leaves for tensors. One that could use more than half makes do with that."""
    # Cores share each kernel, and cannot see each other's VMEM.
    if chip.cores > 1:
        return 0
    if isinstance(op := kernel.root.op, Custom):
        return max(chip.vmem - (op.vmem or chip.vmem), 0)
    needed = _STREAMING_ROWS * chip.row_bytes
    if product := kernel.product:
        assert isinstance(product.op, Contract)
        a, b = product.operands
        k, rows = prod(b.shape[product.op.batch + 1 :]), _TILES_HIGH * chip.size
        if kernel.reductions:
            return chip.vmem - room_for_rows(chip, a.dtype, k, b.shape[0])
        line = k * stored_itemsize(a.dtype)
        needed = _SLOTS * ((rows + chip.columns) * line + 8 * rows * chip.columns)
        # Patches are copied even from VMEM. Behind a narrow port, only large blocks copy less.
        if not a.is_dense and chip.port_bytes < chip.row_bytes:
            return max(chip.vmem - needed, 0)
    elif kernel.reductions or isinstance(kernel.root.op, Attention):
        needed = chip.vmem
    return chip.vmem - min(needed, chip.vmem // 2)


def is_better_from_hbm(chip: Chip, product: Node) -> bool:
    """Whether its activations lie in runs so short that copies within VMEM would bound it."""
    assert isinstance(product.op, Contract)
    (a, b), batch = product.operands, product.op.batch
    if a.is_dense or a.dtype not in DTYPES or DTYPES[a.dtype] not in chip.dtypes:
        return False
    format, k, n = DTYPES[a.dtype].format, prod(b.shape[batch + 1 :]), b.shape[batch]
    (extent, stride), *outer = a.runs
    run, each = min(extent, k) if stride == 1 else 1, format.element_bytes
    steps = [each * step for _, step in outer]
    near = timing.units_touched(chip.port_bytes, run * each, *steps) * timing.FITTED.copy_conflicts
    far = timing.hbm_run_cycles(chip, run * each, *steps)
    multiplying = timing.product_cycles(chip, format, a.size // k, k, n, transposed=True)
    return near > max(far, multiplying * run / a.size)
