"""The kernel library, written in the kernel language.

Each function adds its kernels to a program, and returns the tensor that holds the result: ``out``
if one is given, or else a temporary. Block sizes are chosen to fit the chip.
"""

from tpugen.kernels.ops.collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    barrier,
    permute,
    reduce_scatter,
)
from tpugen.kernels.ops.embeddings import embedding_bag, embedding_update, pin_rows
from tpugen.kernels.ops.pointwise import (
    dropout,
    elementwise,
    gelu,
    relu,
    silu,
    tabulated,
    transpose,
)
from tpugen.kernels.ops.products import matmul
from tpugen.kernels.ops.reductions import argmax, batch_norm, layer_norm, reduce, rms_norm, softmax
from tpugen.kernels.ops.spatial import conv2d, pool2d
from tpugen.kernels.ops.tiled_attention import attention

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "argmax",
    "attention",
    "barrier",
    "batch_norm",
    "conv2d",
    "dropout",
    "elementwise",
    "embedding_bag",
    "embedding_update",
    "gelu",
    "layer_norm",
    "matmul",
    "permute",
    "pin_rows",
    "pool2d",
    "reduce",
    "reduce_scatter",
    "relu",
    "rms_norm",
    "silu",
    "softmax",
    "tabulated",
    "transpose",
]
