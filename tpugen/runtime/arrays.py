"""Arrays that stay in HBM from one call to the next."""

from math import prod
from typing import Any

import numpy as np

from tpugen.arch.errors import InputError
from tpugen.compiler.interface import Port
from tpugen.compiler.ir.types import STORED_AS, numpy_type, type_name
from tpugen.kernels.program import BUFFER_DTYPES
from tpugen.runtime.heap import Block
from tpugen.runtime.operands import as_array, convert
from tpugen.runtime.session import Session


class DeviceArray:
    """An array in a device's HBM, from :meth:`Device.put` or a run's ``keep``. It never changes.

    ``np.asarray`` reads it. Its room is free again once nothing refers to it.
    """

    def __init__(self, session: Session, block: Block, stored: np.dtype, port: Port) -> None:
        self._session, self._stored, self._port = session, stored, port
        self._block: Block | None = block

    @property
    def shape(self) -> tuple[int, ...]:
        return self._port.shape

    @property
    def dtype(self) -> np.dtype:
        return numpy_type(self._port.dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a DeviceArray can be read only by copying it")
        block = self._place("the array")
        with self._session.guarded():
            data = bytearray(self._session.driver.read_hbm(block.offset, block.size))
        return np.asarray(self._port.decode(np.frombuffer(data, self._stored)), dtype)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)})"

    def _place(self, name: str) -> Block:
        if not self._session.is_open:
            raise InputError(f"{name} was in the HBM of a device that has since been closed")
        if self._block is None:
            raise InputError(f"{name} was donated to an earlier run; use what that run kept")
        return self._block


def as_held(value: Any) -> tuple[np.ndarray, Port]:
    """In the type in which models hold it. Floats of other widths become float32."""
    array = as_array("the array", value)
    dtype = type_name(array.dtype.newbyteorder("="))
    dtype = dtype if dtype in BUFFER_DTYPES or dtype in STORED_AS else "float32"
    stored = convert("the array", array, numpy_type(STORED_AS.get(dtype, dtype)))
    return stored, Port(None, dtype, array.shape)
