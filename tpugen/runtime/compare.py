"""The bit-exact check."""

from collections.abc import Callable, Mapping

import numpy as np

from tpugen.arch.errors import MismatchError
from tpugen.runtime.device import Device

_Arrays = Mapping[str, np.ndarray]


def compare(actual: _Arrays, expected: _Arrays) -> None:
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


def checked(device: Device, call: Callable[..., _Arrays], *arguments: object) -> _Arrays:
    """The outputs of ``call``, such as :meth:`Device.run`, which must be the golden model's."""
    results = call(device, *arguments)
    with Device(device.chip, backend="model") as model:
        compare(results, call(model, *arguments))
    return results
