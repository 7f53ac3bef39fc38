"""What a jitted function gives."""

from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tpugen.arch.errors import InputError
from tpugen.compiler.frontends.stablehlo.partitioning import Tiling
from tpugen.runtime.jitted.targets import Parts, Target


def is_key(dtype: Any) -> bool:
    return jax.numpy.issubdtype(dtype, jax.dtypes.prng_key)


class Array(NDArrayOperatorsMixin):
    """It stays in the chips' HBM for as long as it only goes to jitted functions.

    Anything else reads it, once, and then works on the host as on a NumPy array. ``sharding`` says
    how it is cut over a pod's mesh.
    """

    def __init__(
        self, target: Target, parts: Parts, tiling: Tiling, like: Any, stored: Any, sharding: Any
    ) -> None:
        """It is ``stored`` as it is ``like`` but for a random key, which is some integers."""
        self._target, self._tiling, self._like, self._stored = target, tiling, like, stored
        self._parts: Parts | None = parts
        self._host: np.ndarray | None = None
        self.shape, self.dtype, self.sharding = like.shape, like.dtype, sharding
        self.ndim, self.size = like.ndim, like.size

    def block_until_ready(self) -> Self:
        return self

    def is_deleted(self) -> bool:
        return self._parts is None

    def _on_chip(self) -> Parts:
        if self._parts is None:
            raise InputError("the array was donated to an earlier call; use what that returned")
        return self._parts

    def _read(self) -> np.ndarray:
        parts = self._on_chip()
        if self._host is None:
            owners = {tile: n for n, tile in reversed([*enumerate(self._tiling.tiles)])}
            whole = np.empty(self._stored.shape, self._stored.dtype)
            for number, tile in self._target.read(parts, owners.values()).items():
                place = whole[(*self._tiling.slices(whole.shape, number), ...)]
                place[...] = tile[tuple(map(slice, place.shape))]
            whole.flags.writeable, self._host = False, whole
        return self._host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if is_key(self.dtype):
            raise TypeError("a random key is no NumPy array; see jax.random.key_data")
        return np.array(self._read(), dtype, copy=copy)

    def __jax_array__(self) -> jax.Array:
        stored = jax.numpy.asarray(self._read())
        return jax.random.wrap_key_data(stored, dtype=self.dtype) if is_key(self.dtype) else stored

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, Array) for x in options.get("out", ())):  # so `x += 1` makes a new one
            del options["out"]
        return getattr(ufunc, method)(*(_value(x) for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an Array has no attribute {name!r}")
        return getattr(_value(self), name)

    def __getitem__(self, key: Any) -> Any:
        return _value(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(_value(self))

    def __len__(self) -> int:
        return len(self._like)

    def __bool__(self) -> bool:
        return bool(_value(self))

    def __int__(self) -> int:
        return int(_value(self))

    def __index__(self) -> int:
        return _value(self).__index__()

    def __float__(self) -> float:
        return float(_value(self))

    def __format__(self, spec: str) -> str:
        return format(_value(self), spec)

    def __str__(self) -> str:
        return str(_value(self))

    def __repr__(self) -> str:
        return f"Array({self.dtype}{list(self.shape)})"

    def __reduce__(self) -> Any:
        """A copy or a pickle is a plain array."""
        return _value(self).__reduce__()


def _value(x: Any) -> Any:
    if not isinstance(x, Array):
        return x
    return x.__jax_array__() if is_key(x.dtype) else x._read()
