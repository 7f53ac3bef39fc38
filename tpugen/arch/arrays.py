"""Takes whatever a user gives as an array."""

from typing import Any

import numpy as np

from tpugen.arch.errors import InputError

_TORCH_ONLY = ("torch.bfloat16", "torch.float8")


def to_numpy(name: str, value: Any) -> np.ndarray:
    """A PyTorch tensor gives its values, whether or not it takes gradients."""
    try:
        if hasattr(value, "detach") and hasattr(value, "numpy"):
            exact = value.float() if str(value.dtype).startswith(_TORCH_ONLY) else value
            return exact.numpy(force=True)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{name} is not a rectangular array of numbers: {reason}") from None
