"""What of a model fits a chip. Each refusal says what to change."""

from tpugen.arch.errors import InputError
from tpugen.arch.timing import entry_cycles
from tpugen.arch.units import ceil_div, format_bytes
from tpugen.compiler.frontends.hub.shares import CACHE, Share
from tpugen.kernels.lang.program import MAX_TENSOR_BYTES
from tpugen.kernels.ops.paged_attention import PAGES, most_table_words
from tpugen.kernels.ops.tiling import halving

_LEAST_CHUNK, _MOST_CHUNK = 8, 64
MORE_VMEM = "take a larger size of chip, or set its `vmem` higher"


def check_fit(share: Share) -> None:
    chip = share.chip
    if share.nbytes > chip.hbm:
        raise InputError(
            f"the model is too big: its weights and its cache take {share.nbytes:,} bytes of "
            f"a chip's HBM, and the limit is {format_bytes(chip.hbm)}; take narrower weights, "
            "a pod or fewer pages"
        )
    for name, stored in (share.ends | share.layer).items():
        if (size := stored.blank.nbytes) > MAX_TENSOR_BYTES:
            what, remedy = _oversized(share, name, size)
            raise InputError(
                f"{what} takes {size:,} bytes, and the limit for one tensor is "
                f"{format_bytes(MAX_TENSOR_BYTES)}; {remedy}"
            )
    pages, most = ceil_div(share.context, share.page), most_table_words(chip) - PAGES
    if pages > most:
        raise InputError(
            f"a context of {share.context:,} takes {pages:,} pages of {share.page}, and "
            f"{format_bytes(chip.smem)} of SMEM can list {most:,}; take a shorter context or a "
            "larger page, or set the chip's `smem` higher"
        )


def _oversized(share: Share, name: str, size: int) -> tuple[str, str]:
    """What the user knows a tensor as, and how to make it smaller."""
    if name == CACHE:
        most = MAX_TENSOR_BYTES // (size // share.pages)
        remedy = f"take at most {most:,} pages, by `pages` or by a smaller batch or context"
        return f"one layer's cache of {share.pages:,} pages", remedy
    if name == "positions":
        return "the table of positions", "take a shorter context"
    return f"the matrix `{name}`", "take narrower weights, or a pod of more chips"


def chunk_for(share: Share) -> int:
    """The tokens of a prompt that one step takes in. It must not depend on the batch.

    They are as many as the MXUs can take while they wait for their next weights, or fewer if
    attention on those would not fit VMEM.
    """
    chip = share.chip
    for chunk in halving(min(max(entry_cycles(chip), _LEAST_CHUNK), _MOST_CHUNK)):
        if share.cut(chunk).vmem <= chip.vmem:
            return chunk
    raise InputError(
        f"attention with {share.kv_heads * share.group} heads of "
        f"{share.model.shape.head_size} needs {share.cut(1).vmem:,} bytes of VMEM, and the "
        f"chip has {format_bytes(chip.vmem)}; {MORE_VMEM}"
    )
