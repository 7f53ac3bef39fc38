"""A line of the benchmarks' table."""

from typing import NamedTuple


class Result(NamedTuple):
    """A figure that has no ``target`` is only reported."""

    chip: str
    work: str
    cycles: int | None
    figure: str = ""
    target: str = ""
    met: bool = True
