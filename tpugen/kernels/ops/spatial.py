"""Convolution and pooling, on images laid out as (batch, height, width, channels)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tpugen.kernels import lang as tl
from tpugen.kernels.lang import KernelError, ProgramBuilder, Tensor
from tpugen.kernels.lang.arrays import FLOATS
from tpugen.kernels.ops.folding import fold
from tpugen.kernels.ops.pointwise import copy_tensor, elementwise, unaliased
from tpugen.kernels.ops.products import contract, format_of
from tpugen.kernels.ops.tiling import result

_Pair = int | tuple[int, int]


def _pair(value: _Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _patches(
    p: ProgramBuilder,
    x: Tensor,
    window: _Pair,
    stride: _Pair,
    padding: _Pair,
    dilation: _Pair,
    fill: float,
) -> Tensor:
    """A view of (batch, y, x, tap y, tap x, channel), which DMA gathers. Only padding is copied."""
    window, stride, padding, dilation = (_pair(v) for v in (window, stride, padding, dilation))
    if len(x.shape) != 4 or min(*window, *stride, *dilation) < 1 or min(padding) < 0:
        raise KernelError(
            f"an image has four axes, not {x.shape}, and windows and steps are positive"
        )
    batch, *sides, channels = x.shape
    padded = [side + 2 * pad for side, pad in zip(sides, padding, strict=True)]
    spans = zip(padded, window, stride, dilation, strict=True)
    counts = [(side - (taps - 1) * gap - 1) // step + 1 for side, taps, step, gap in spans]
    if min(counts) < 1:
        raise KernelError(f"a window of {window} does not fit an image of {tuple(padded)}")
    if any(padding):
        framed = elementwise(p, lambda: fill, out=p.temporary(x.dtype, (batch, *padded, channels)))
        (top, left), (height, width) = padding, sides
        copy_tensor(p, x, out=framed[:, top : top + height, left : left + width])
        x = framed
    each, down, across, channel = x.strides
    strides = (down * stride[0], across * stride[1], down * dilation[0], across * dilation[1])
    return replace(x, shape=(batch, *counts, *window, channels), strides=(each, *strides, channel))


def _by_group(x: Tensor, groups: int) -> Tensor:
    """The last axis cut into groups, which become the first axis."""
    channels, step = x.shape[-1] // groups, x.strides[-1]
    return replace(
        x, shape=(groups, *x.shape[:-1], channels), strides=(channels * step, *x.strides)
    )


def conv2d(
    p: ProgramBuilder,
    x: Tensor,
    weights: Tensor,
    out: Tensor | None = None,
    *,
    stride: _Pair = 1,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    groups: int = 1,
    epilogue: Callable[..., Any] | None = None,
    extras: Sequence[Tensor] = (),
    dtype: str | None = None,
) -> Tensor:
    """``weights`` is (height, width, input channels per group, output channels).

    Taps and channels together make K, so a layer of few channels still fills the array.
    ``epilogue`` and ``extras`` are as for :func:`matmul`.
    """
    shape = weights.shape
    if len(shape) != 4 or groups < 1 or shape[2] * groups != x.shape[-1] or shape[3] % groups:
        raise KernelError(
            f"weights of {shape} in {groups} groups do not suit an image of {x.shape}"
        )
    patches = _patches(p, x, (shape[0], shape[1]), stride, padding, dilation, fill=0)
    out = result(
        p, out, dtype or format_of(p.chip, x, weights).result.name, (*patches.shape[:3], shape[3])
    )
    tensors = (patches, weights, out, *(extra.broadcast_to(out.shape) for extra in extras))
    a, b, c, *more = (_by_group(tensor, groups) for tensor in tensors)
    contract(p, a, b, c, row_axes=3, epilogue=epilogue, extras=more)
    return out


def pool2d(
    p: ProgramBuilder,
    how: str,
    x: Tensor,
    window: _Pair,
    out: Tensor | None = None,
    *,
    stride: _Pair | None = None,
    padding: _Pair = 0,
) -> Tensor:
    """The "max" or the "mean" of each window. A mean counts padding as zeros.

    The stride defaults to the window. A mean of integers rounds to nearest even.
    """
    if how not in ("max", "mean"):
        raise KernelError(f"pooling takes the 'max' or the 'mean', not the {how!r}")
    floats = x.dtype in FLOATS
    lowest = -np.inf if floats else int(np.iinfo(x.dtype).min)
    if x.dtype == "fp8_e4m3":  # which has no infinity
        lowest = -448.0
    x = unaliased(p, x, out) if out else x
    patches = _patches(
        p, x, window, stride or window, padding, 1, fill=lowest if how == "max" else 0
    )
    *pixels, taps_y, taps_x, channels = patches.shape
    out = result(p, out, x.dtype, (*pixels, channels))
    taps = taps_y * taps_x

    def finish(total: tl.Array) -> tl.Array:
        return total if how == "max" else total / taps if floats else _divide(total, taps)

    fold(p, "max" if how == "max" else "sum", lambda x: x, [patches], out, finish)
    return out


def _divide(total: tl.Array, count: int) -> tl.Array:
    """A multiplier is not exact enough to find ties, so the remainder settles them."""
    shift = 29 + count.bit_length()
    near = tl.requantize(total, round(2**shift / count), shift)
    twice_rest = (total - near * count) * 2
    odd_tie = (abs(twice_rest) == count) & ((near & 1) == 1)
    return near + tl.where(odd_tie, tl.clip(twice_rest, -1, 1), 0)
