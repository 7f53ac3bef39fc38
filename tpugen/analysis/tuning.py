"""Picks a kernel's blocks: the estimator ranks the choices, and the RTL runs the best few."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tpugen.analysis.replay import replay
from tpugen.arch.errors import InputError
from tpugen.flow.cache import Kind, cached, digest
from tpugen.kernels.lang import ProgramBuilder
from tpugen.kernels.program import Program
from tpugen.runtime.device import Device

Choices = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
_MOST_INSTRUCTIONS = 20_000_000  # in a replay


@dataclass(frozen=True)
class Trial:
    """One choice. It has ``cycles`` if it ran on the RTL, and a ``refusal`` if it cannot run."""

    choice: Mapping[str, Any]
    estimate: int | None = None
    cycles: int | None = None
    refusal: str = ""


@dataclass(frozen=True)
class Tuning:
    """``trials`` has the fastest first. It is ``remembered`` if an earlier call measured it."""

    trials: Sequence[Trial]
    remembered: bool

    @property
    def best(self) -> Mapping[str, Any]:
        return self.trials[0].choice


class _Candidate(NamedTuple):
    program: Program
    run: Callable[[], object]


def _listed(choices: Any) -> list[dict[str, Any]]:
    try:
        if isinstance(choices, Mapping):
            return [dict(zip(choices, x, strict=True)) for x in product(*choices.values())]
        return [dict(x) for x in choices]
    except (TypeError, ValueError):
        raise InputError("give a list of values for each keyword, or a list of dicts") from None


def _candidate(made: Any, device: Device, arguments: Sequence[Any]) -> _Candidate:
    if not isinstance(made, Program | ProgramBuilder):
        jitted = import_module("tpugen.jax").jit(made, device)
        return _Candidate(jitted._program(*arguments), partial(jitted, *arguments))
    program = made if isinstance(made, Program) else made.build()
    given = {n: x for n, x in program.buffers.items() if x.role in ("input", "state")}
    inputs = {name: np.zeros(x.shape, np.int8) for name, x in given.items()}
    return _Candidate(program, partial(device.execute, program, inputs | dict(*arguments)))


def _measure(device: Device, candidates: Sequence[_Candidate], confirm: int) -> list[list[Any]]:
    """An estimate and the cycles of each. One that the estimator cannot follow is always run."""
    options = {"throttle": device._hbm.throttle, "budget": _MOST_INSTRUCTIONS, "guesses": False}
    estimates = [replay(device.chip, x.program, **options) for x in candidates]
    ranked = sorted((x, n) for n, x in enumerate(estimates) if x is not None)
    skipped, figures = {n for _, n in ranked[confirm:]}, []
    for number, (candidate, estimate) in enumerate(zip(candidates, estimates, strict=True)):
        if number not in skipped:
            candidate.run()
        figures.append(
            [estimate and round(estimate), None if number in skipped else device.stats.cycles]
        )
    return figures


def tune(
    make: Callable[..., Any], choices: Choices, device: Device, *arguments: Any, confirm: int = 3
) -> Tuning:
    """Finds the keywords for ``make`` that give the fastest kernel on ``device``.

    ``make`` gives a JAX function, which is called on the ``arguments``, or a program, which takes
    zeros for any input that a dict there lacks. ``choices`` has a list of values for each keyword,
    or is a list of dicts. The ``confirm`` best estimates run on the RTL.
    """
    if not isinstance(device, Device) or device.backend == "model":
        raise InputError("tune needs a Device that counts cycles, which the model does not")
    if not isinstance(confirm, int) or confirm < 1:
        raise InputError(f"confirm is a count from 1 up, not {confirm!r}")
    trials, refused, candidates = list[Trial](), list[Trial](), list[_Candidate]()
    for choice in _listed(choices):
        try:
            candidates.append(_candidate(make(**choice), device, arguments))
            trials.append(Trial(choice))
        except (InputError, ValueError, NotImplementedError) as error:  # as Pallas refuses blocks
            refused.append(Trial(choice, refusal=str(error)))
    if not trials:
        reason = f"{refused[0].choice} gives: {refused[0].refusal}" if refused else "there is none"
        raise InputError(f"no choice can run; {reason}")

    def measure(folder: Path) -> None:
        (folder / "cycles.json").write_text(json.dumps(_measure(device, candidates, confirm)))

    # The programs stand for the kernel and its shapes, so a changed kernel is measured again.
    codes = (y for x in candidates for y in (x.program.text, *x.program.constants.values()))
    setting = version("tpugen"), device.chip.model_dump_json(), repr(device._hbm), str(confirm)
    entry = cached(Kind.TUNING, digest(*setting, *codes), "tuning a kernel", measure)
    figures = json.loads((entry.path / "cycles.json").read_text())
    trials = [replace(x, estimate=a, cycles=b) for x, (a, b) in zip(trials, figures, strict=True)]
    trials.sort(key=lambda x: (x.cycles is None, x.cycles or x.estimate))
    return Tuning([*trials, *refused], remembered=not entry.seconds)
