"""What the dispatcher must hand to each engine for a command that it accepts."""

from collections.abc import Mapping, Sequence
from typing import Any

from tpugen.arch.address_map import ADDRESS_BITS, Space, locate
from tpugen.arch.chip import Chip
from tpugen.arch.commands import (
    ADDRESSES,
    COUNTS,
    DST_STRIDES,
    SCALARS,
    SRC_STRIDES,
    Command,
    Operand,
    Queue,
)
from tpugen.arch.formats import DTYPE_BY_CODE, DTYPES
from tpugen.arch.ici import REMOTE_FIELDS
from tpugen.arch.sparse import ROLES
from tpugen.arch.vector import BUNDLE_BYTES
from tpugen.arch.widths import split_teams
from tpugen.rtl.control import GUARD_BITS, CopyBits, CoreBits
from tpugen.rtl.sparsecore.layouts import Verb

_Operands = Mapping[Operand, int]
VERBS = {"embed": Verb.LOOKUP, "embed.update": Verb.UPDATE, "embed.pin": Verb.PIN}


def decoded(
    chip: Chip, command: Command, given: _Operands, types: Mapping[str, int], pc: int
) -> dict[Queue, dict[str, Any]]:
    """For each of its queues, the fields that matter. A value wraps to the width of its field."""
    operands, queue = {x: given.get(x, x.default) for x in Operand}, command.queue
    if queue is Queue.SEND:
        high = operands[Operand.DST_HI]
        peer = {name: high >> at for name, (at, _) in REMOTE_FIELDS.items()}
        copy = (
            {"copy": _copy(CopyBits(), command, operands) | {"pc": pc}} if command.sources else {}
        )
        return {queue: {"peer": peer, "empty": not command.sources} | copy}
    if queue is Queue.SPARSE:
        fields = {
            name: sum(operands[Operand[x.upper()]] << 32 * n for n, x in enumerate(role.operands))
            for name, role in ROLES.items()
        }
        found = {queue: fields | {"verb": VERBS[command.name]}}
    elif queue is Queue.VECTOR:
        found = {queue: _vector(chip, operands)}
    elif command.destinations:
        found = {queue: _copy(CopyBits.of(chip, queue), command, operands)}
    else:
        found = _matrices(chip, command, operands, types)
    return {queue: fields | {"pc": pc} for queue, fields in found.items()}


def _offset(value: int, bits: int, whole: int = 32) -> int:
    """In fewer ``bits`` than the ``whole``, the top two say: just below zero, or far from it."""
    if bits >= whole:
        return value
    high, low = divmod(value % (1 << whole), 1 << bits - GUARD_BITS)
    guard = 0 if not high else 0b11 if high + 1 == 1 << whole - bits + GUARD_BITS else 0b10
    return guard << bits - GUARD_BITS | low


def _count(value: int, bits: int) -> int:
    """One that is too large for its ``bits`` keeps the top one set."""
    return value | (value >= 1 << bits) << bits - 1


def _copy(bits: CopyBits, command: Command, operands: _Operands) -> dict[str, Any]:
    def side(low: Operand, high: Operand, strides: Sequence[Operand], width: int) -> object:
        space, offset = locate((operands[high] << 32 | operands[low]) % (1 << ADDRESS_BITS))
        steps = [_offset(operands[x], width) for x in strides]
        return {"space": space, "offset": _offset(offset, width, ADDRESS_BITS), "strides": steps}

    length, *counts = (_count(operands[x], bits.count) for x in (Operand.LENGTH, *COUNTS))
    fields: dict[str, Any] = {"length": length, "counts": counts, "zero": not command.sources}
    fields["destination"] = side(Operand.DST, Operand.DST_HI, DST_STRIDES, bits.destination)
    if command.sources:
        fields["source"] = side(Operand.SRC, Operand.SRC_HI, SRC_STRIDES, bits.source)
    return fields


def _vector(chip: Chip, operands: _Operands) -> dict[str, Any]:
    bits, last_lane = CoreBits.of(chip), (operands[Operand.LANES] or chip.size) - 1
    last_pass, final_lane = divmod(operands[Operand.N] - 1, chip.size)
    routine = (operands[Operand.ROUTINE] - Space.RMEM.base) % (1 << 32) // BUNDLE_BYTES
    return {
        "routine": _count(routine, bits.routine),
        "offsets": [_offset(operands[x] - Space.VMEM.base, bits.vmem) for x in ADDRESSES],
        "scalars": [operands[x] for x in SCALARS],
        "last_row": operands[Operand.M] - 1,
        "last_pass": last_pass,
        "last_lane": last_lane,
        "final_lane": min(final_lane, last_lane),
    }


def _matrices(
    chip: Chip, command: Command, operands: _Operands, types: Mapping[str, int]
) -> dict[Queue, dict[str, Any]]:
    bits, (m, n, batch) = (
        CoreBits.of(chip),
        (operands[x] for x in (Operand.M, Operand.N, Operand.BATCH)),
    )
    sharing = split_teams(chip, n) if operands[Operand.SPLIT] and batch == 1 else 1

    def matrix(address: Operand, strides: Sequence[Operand]) -> dict[str, Any]:
        """Teams that share a product take its rows in turn, and all have the same weights."""
        stride, team_stride = (operands[x] for x in strides[:2])
        if batch == 1:
            dealt = address is not Operand.WEIGHTS
            stride, team_stride = (stride * sharing, stride) if dealt else (stride, 0)
        return {
            "offset": _offset(operands[address] - Space.VMEM.base, bits.vmem),
            "stride": _offset(stride, bits.vmem),
            "teams": (batch * sharing).bit_length() - 1,
            "team_stride": team_stride,
            "last_column": n - 1,
            "accumulator": operands[Operand.ACC],
        }

    if command.queue is Queue.DRAIN:
        return {Queue.DRAIN: matrix(Operand.DST, DST_STRIDES) | {"last_row": batch * m - 1}}
    a, w = (DTYPES["bf16"].code if command.packed else types[x] for x in ("a_type", "w_type"))
    depth = operands[Operand.K] * DTYPE_BY_CODE[a].format.element_bytes
    shared = {"last_byte": _count(depth - 1, bits.depth)}
    weights = matrix(Operand.WEIGHTS, (Operand.WEIGHT_STRIDE, Operand.WEIGHT_STRIDE1)) | shared
    weights |= {"dtype": w, "last_line": n - 1, "line_per_k": not command.transposed}
    if command.packed:
        last = _count(operands[Operand.LENGTH] - 1, bits.depth)
        weights |= {"packed": types["w_type"], "last_in_group": last}
    rows = {
        "dtype": a,
        "last_line": batch * m - 1,
        "accumulate": bool(operands[Operand.ACCUMULATE]),
    }
    return {Queue.WEIGHTS: weights, Queue.MATMUL: matrix(Operand.SRC, SRC_STRIDES) | shared | rows}
