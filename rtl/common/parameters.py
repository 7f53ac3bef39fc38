"""Checks of a block's parameters, which it makes as it is created."""

from collections.abc import Collection

from tpugen.arch.errors import InputError


def require(name: str, value: object, holds: object, rule: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {rule}, not {value!r}")


def count(name: str, value: int, low: int = 1, high: int | None = None) -> None:
    require(name, value, _is_within(value, low, high), f"a whole number {_span(low, high)}")


def power_of_two(name: str, value: int, low: int = 1, high: int | None = None) -> None:
    holds = _is_within(value, low, high) and value.bit_count() == 1
    require(name, value, holds, f"a power of two {_span(low, high)}")


def multiple(name: str, value: int, of: str, step: int) -> None:
    holds = _is_within(value, step, None) and value % step == 0
    require(name, value, holds, f"a positive multiple of {of}, which is {step}")


def choice(name: str, value: object, choices: Collection[object]) -> None:
    require(name, value, value in choices, f"one of {', '.join(map(repr, choices))}")


def _is_within(value: object, low: int, high: int | None) -> bool:
    return type(value) is int and low <= value and (high is None or value <= high)


def _span(low: int, high: int | None) -> str:
    return f"from {low} up" if high is None else f"from {low} to {high}"
