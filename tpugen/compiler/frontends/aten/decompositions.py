"""What PyTorch is asked to take apart before a graph is imported."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

from tpugen.compiler.frontends.aten.registry import OPERATORS

# PyTorch has decompositions for these too, though it leaves them out of those for core ATen.
_OTHERS = """
    _native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm
    _batch_norm_with_update _batch_norm_with_update_functional _batch_norm_no_update
    native_batch_norm_backward native_layer_norm_backward native_group_norm_backward
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bilinear2d upsample_bicubic2d
    upsample_linear1d upsample_trilinear3d col2im im2col adaptive_max_pool2d
    addcmul addcdiv lerp logsumexp std std_mean clamp_min clamp_max
"""


def _heads(x: Tensor, count: int) -> Tensor:
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def _multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """A true item of the mask hides a key. One of type 1 has an item for each key alone."""
    parts = zip((q, k, v), weight.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (_heads(functional.linear(*part), heads) for part in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == 1 else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if average_attn_weights else weights) if need_weights else None


def _encoder_layer(x: Tensor, *settings: Any) -> Tensor:
    """The one operator that ``nn.TransformerEncoderLayer`` becomes when it needs no gradient."""
    projections, (gelu, norm_first, eps), tensors = settings[:6], settings[6:9], settings[9:17]
    mask, mask_type, *_ = (*settings[17:], None, None)

    def attend(x: Tensor) -> Tensor:
        options = {"mask": mask, "mask_type": mask_type, "need_weights": False}
        return _multi_head_attention(x, x, x, *projections, **options)[0]

    def feed(x: Tensor) -> Tensor:
        hidden = (functional.gelu if gelu else functional.relu)(functional.linear(x, *tensors[4:6]))
        return functional.linear(hidden, *tensors[6:])

    for block, (weight, bias) in ((attend, tensors[:2]), (feed, tensors[2:4])):
        if norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], weight, bias, eps)
    return x


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those to core ATen, but for the operators that are better imported whole."""
    aten = torch.ops.aten
    table: dict[Any, Callable[..., Any]] = {
        **core_aten_decompositions(),
        **get_decompositions([getattr(aten, name) for name in _OTHERS.split()]),
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
    return {op: x for op, x in table.items() if op.overloadpacket.__name__ not in OPERATORS}
