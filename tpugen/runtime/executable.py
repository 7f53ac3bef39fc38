"""A compiled program that stays on its device, to be run many times."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from tpugen.arch.chip import Chip
from tpugen.compiler.interface import Compiled
from tpugen.runtime.host.bundles import bundle_of, write_bundle


class Executable:
    """From :meth:`Device.compile` or :meth:`Device.load`.

    Its code and constants go to HBM when it first runs. They go again only after the device has
    been closed, or has needed their room.
    """

    def __init__(
        self, chip: Chip, compiled: Compiled, launch: Callable[..., dict[str, Any]]
    ) -> None:
        self._chip, self._compiled, self._launch = chip, compiled, launch

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        keep: Collection[str] = (),
        donate: Collection[str] = (),
        max_cycles: int | None = None,
    ) -> dict[str, Any]:
        """Returns the outputs by name. The device's ``stats`` describe the run.

        Any input may be a :class:`DeviceArray`, and the outputs named in ``keep`` are. The inputs
        named in ``donate`` are given up, which lets the program update them in place.

        ``max_cycles`` is as for :meth:`Device.execute`. Only a model with a loop that might never
        end has a limit by default.
        """
        return self._launch(self._compiled, inputs, keep, donate, max_cycles)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a bundle, whose test vector has the inputs that it was compiled for."""
        write_bundle(Path(folder), self._chip, bundle_of(self._chip, self._compiled))
