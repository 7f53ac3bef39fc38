"""The matmul and drain commands."""

from collections.abc import Mapping

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.commands import K_BITS, Operand
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.formats import Dtype
from tpugen.arch.units import to_signed
from tpugen.models import mxu
from tpugen.models.memory import Access, Memory, Region
from tpugen.models.trap import Trap

_Operands = Mapping[Operand, int]


class MatrixUnit:
    """A core's MXUs and their accumulators. Each command runs whole."""

    def __init__(self, chip: Chip, vmem: Memory) -> None:
        self._chip, self._vmem = chip, vmem
        self._accumulators = mxu.Accumulators(
            rows=ACCUMULATOR_BANKS * chip.bank_rows, columns=chip.columns, size=chip.size
        )

    def matmul(
        self,
        operands: _Operands,
        a_type: Dtype,
        w_type: Dtype,
        *,
        transposed: bool,
        weight_access: Access,
        activation_access: Access,
    ) -> None:
        chip, format = self._chip, a_type.format
        if w_type.format is not format or format not in chip.rates:
            raise Trap(Cause.ILLEGAL_INSTRUCTION)
        first, m, n = self._block(operands)
        k, each = operands[Operand.K], format.element_bytes
        if not 0 < k < 1 << K_BITS:
            raise Trap(Cause.BAD_EXTENT)

        along_k = chip.vector_bytes(format)
        activations = _matrix(operands, Operand.SRC, Operand.SRC_STRIDE0, m, k * each, along_k)
        shape = (n, k * each, along_k) if transposed else (k, n * each, chip.size * each)
        weights = _matrix(operands, Operand.WEIGHTS, Operand.WEIGHT_STRIDE, *shape)
        self._check_range(weights, Unit.WEIGHTS)
        self._check_range(activations, Unit.MATMUL)

        w = self._vmem.read(weights, weight_access).view(w_type.numpy)
        a = self._vmem.read(activations, activation_access).view(a_type.numpy)
        initial = None
        if operands[Operand.ACCUMULATE]:
            initial = self._accumulators.read(first, m, n).view(format.result)
        w, rate = w.T if transposed else w, chip.rates[format]
        sums = mxu.matmul(a, w, format, size=chip.size, rate=rate, initial=initial)
        self._accumulators.write(first, sums)

    def drain(self, operands: _Operands, access: Access) -> None:
        first, m, n = self._block(operands)
        region = _matrix(operands, Operand.DST, Operand.DST_STRIDE0, m, 4 * n, self._chip.row_bytes)
        self._check_range(region, Unit.DRAIN)
        self._vmem.check_writable(region)
        self._vmem.write(region, self._accumulators.read(first, m, n).view(np.uint8), access)

    def _block(self, operands: _Operands) -> tuple[int, int, int]:
        first, m, n = (operands[o] for o in (Operand.ACC, Operand.M, Operand.N))
        bank, row = divmod(first, self._chip.bank_rows)
        in_bank = bank < ACCUMULATOR_BANKS and 0 < m <= self._chip.bank_rows - row
        if not (in_bank and 0 < n <= self._chip.columns):
            raise Trap(Cause.BAD_EXTENT)
        return first, m, n

    def _check_range(self, region: Region, unit: Unit) -> None:
        if not region.fits(self._vmem.capacity):
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE, unit)


def _matrix(
    operands: _Operands, address: Operand, stride: Operand, lines: int, length: int, alignment: int
) -> Region:
    if operands[address] % alignment or operands[stride] % alignment:
        raise Trap(Cause.MISALIGNED_ADDRESS)
    offset = operands[address] - Space.VMEM.base
    return Region(offset, length, [(lines, to_signed(operands[stride]))])
