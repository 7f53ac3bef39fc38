"""The bit-exact check."""

from collections.abc import Mapping

import numpy as np

from tpugen.arch.errors import MismatchError


def compare(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> None:
    """Raises :class:`MismatchError`, with the first difference, unless all bits are equal."""
    for name, want in expected.items():
        got = actual[name]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise MismatchError(f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        got_bits, want_bits = (x.view(f"u{x.itemsize}") for x in (got, want))
        if len(wrong := np.argwhere(got_bits != want_bits)):
            at = tuple(wrong[0].tolist())
            raise MismatchError(
                f"{len(wrong)} of {got.size} values differ from the model; {name}{list(at)} is "
                f"{got[at]} ({got_bits[at]:#x}), not {want[at]} ({want_bits[at]:#x})"
            )
