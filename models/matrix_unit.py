"""The matmul and drain commands."""

from collections.abc import Mapping, Sequence

import numpy as np

from tpugen.arch.address_map import Space
from tpugen.arch.chip import ACCUMULATOR_BANKS, Chip
from tpugen.arch.commands import K_BITS, Operand
from tpugen.arch.faults import Cause, Unit
from tpugen.arch.formats import Dtype
from tpugen.arch.packed import Packed, PackedType
from tpugen.arch.units import to_signed
from tpugen.arch.widths import unpacks
from tpugen.models import mxu
from tpugen.models.accumulators import Accumulators
from tpugen.models.memory import Access, Memory, Region
from tpugen.models.trap import Trap
from tpugen.models.unpacker import unpack

_Operands = Mapping[Operand, int]
_ACTIVATIONS = Operand.SRC, Operand.SRC_STRIDE0, Operand.SRC_STRIDE1
_WEIGHTS = Operand.WEIGHTS, Operand.WEIGHT_STRIDE, Operand.WEIGHT_STRIDE1
_SUMS = Operand.DST, Operand.DST_STRIDE0, Operand.DST_STRIDE1
_DEPTHS = range(1, 1 << K_BITS)


class MatrixUnit:
    """A core's MXUs and their accumulators. Each command runs whole."""

    def __init__(self, chip: Chip, vmem: Memory) -> None:
        self._chip, self._vmem = chip, vmem
        self._accumulators = Accumulators(
            rows=ACCUMULATOR_BANKS * chip.bank_rows, columns=chip.columns, size=chip.size
        )

    def matmul(
        self,
        operands: _Operands,
        a_type: Dtype,
        w_type: Dtype | PackedType,
        *,
        transposed: bool,
        weight_access: Access,
        activation_access: Access,
    ) -> None:
        chip, format = self._chip, a_type.format
        lacking = isinstance(w_type, PackedType) and not unpacks(chip)
        if lacking or w_type.format is not format or format not in chip.rates:
            raise Trap(Cause.ILLEGAL_INSTRUCTION)
        first, m, n = self._block(operands)
        k, each = operands[Operand.K], format.element_bytes
        packed = (
            Packed(w_type, operands[Operand.LENGTH]) if isinstance(w_type, PackedType) else None
        )
        if k not in _DEPTHS or (packed and packed.rows not in _DEPTHS[1::2]):
            raise Trap(Cause.BAD_EXTENT)

        along_k = chip.vector_bytes(format)
        activations = _matrices(operands, _ACTIVATIONS, m, k * each, along_k)
        shape = (n, k * each, along_k) if transposed else (k, n * each, chip.size * each)
        shape = (packed.lines(k), n, chip.size) if packed else shape
        weights = _matrices(operands, _WEIGHTS, *shape)
        self._check_range(weights, Unit.WEIGHTS)
        self._check_range(activations, Unit.MATMUL)

        w = self._vmem.read(weights, weight_access)
        if packed:
            w = np.stack([unpack(lines, packed, k) for lines in w])
        elif isinstance(w_type, Dtype):
            w = w.view(w_type.numpy)
        a = self._vmem.read(activations, activation_access).view(a_type.numpy)
        initials = [None] * len(a)
        if operands[Operand.ACCUMULATE]:
            initials = self._sums(operands).view(format.result)
        w, rate = w.swapaxes(1, 2) if transposed else w, chip.rates[format]
        sums = [
            mxu.matmul(left, right, format, size=chip.size, rate=rate, initial=initial)
            for left, right, initial in zip(a, w, initials, strict=True)
        ]
        if teams := _teams(operands):
            self._accumulators.write_by_teams(range(first, first + m), teams, np.stack(sums))
        else:
            self._accumulators.write(first, sums[0])

    def drain(self, operands: _Operands, access: Access) -> None:
        _, m, n = self._block(operands)
        region = _matrices(operands, _SUMS, m, 4 * n, self._chip.row_bytes)
        self._check_range(region, Unit.DRAIN)
        self._vmem.check_writable(region)
        self._vmem.write(region, self._sums(operands).view(np.uint8), access)

    def _sums(self, operands: _Operands) -> np.ndarray:
        """A matrix for each product of the batch."""
        first, m, n = self._block(operands)
        if teams := _teams(operands):
            return self._accumulators.read_by_teams(range(first, first + m), teams)
        return self._accumulators.read(first, m, n)[None]

    def _block(self, operands: _Operands) -> tuple[int, int, int]:
        first, m, n = (operands[o] for o in (Operand.ACC, Operand.M, Operand.N))
        bank, row = divmod(first, self._chip.bank_rows)
        in_bank = bank < ACCUMULATOR_BANKS and 0 < m <= self._chip.bank_rows - row
        batch = operands[Operand.BATCH]
        teamed = batch.bit_count() == 1 and batch <= self._chip.mxu_ports
        if not (in_bank and teamed and 0 < n * batch <= self._chip.columns):
            raise Trap(Cause.BAD_EXTENT)
        return first, m, n

    def _check_range(self, region: Region, unit: Unit) -> None:
        if not region.fits(self._vmem.capacity):
            raise Trap(Cause.ADDRESS_OUT_OF_RANGE, unit)


def _teams(operands: _Operands) -> tuple[int, int] | None:
    """What decides where the sums lie, unless they are plain."""
    batch = operands[Operand.BATCH]
    return (batch, operands[Operand.N]) if batch > 1 or operands[Operand.SPLIT] else None


def _matrices(
    operands: _Operands, place: Sequence[Operand], lines: int, length: int, alignment: int
) -> Region:
    """``place`` is the address, the stride of lines, and that of the batch's matrices."""
    batch, (address, stride, batch_stride) = operands[Operand.BATCH], (operands[x] for x in place)
    if (address | stride | batch_stride * (batch > 1)) % alignment:
        raise Trap(Cause.MISALIGNED_ADDRESS)
    loops = [(batch, to_signed(batch_stride)), (lines, to_signed(stride))]
    return Region(address - Space.VMEM.base, length, loops)
