"""The kernel language: a grid, blocks, and a Python function over those blocks in VMEM.

``docs/kernels.md`` is its manual.
"""

from tpugen.kernels.errors import KernelError
from tpugen.kernels.lang.arrays import Array, maximum, minimum, where
from tpugen.kernels.lang.blocks import Block, Unmoved
from tpugen.kernels.lang.body import (
    Accumulator,
    dot,
    iota,
    keep,
    lookup,
    loop,
    program_id,
    scratch,
    transpose,
    when,
)
from tpugen.kernels.lang.copies import Copy, semaphores
from tpugen.kernels.lang.functions import (
    clip,
    exp,
    gelu,
    log,
    random_bits,
    relu,
    requantize,
    rint,
    sigmoid,
    silu,
    sqrt,
    tanh,
)
from tpugen.kernels.lang.maths.elementary import exp2, log2, reciprocal, rsqrt
from tpugen.kernels.lang.program import ProgramBuilder
from tpugen.kernels.lang.refs import Ref
from tpugen.kernels.lang.tensors import Span, Tensor

__all__ = [
    "Accumulator",
    "Array",
    "Block",
    "Copy",
    "KernelError",
    "ProgramBuilder",
    "Ref",
    "Span",
    "Tensor",
    "Unmoved",
    "clip",
    "dot",
    "exp",
    "exp2",
    "gelu",
    "iota",
    "keep",
    "log",
    "log2",
    "lookup",
    "loop",
    "maximum",
    "minimum",
    "program_id",
    "random_bits",
    "reciprocal",
    "relu",
    "requantize",
    "rint",
    "rsqrt",
    "scratch",
    "semaphores",
    "sigmoid",
    "silu",
    "sqrt",
    "tanh",
    "transpose",
    "when",
    "where",
]
