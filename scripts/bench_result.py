"""A line of the benchmarks' table."""

from typing import NamedTuple


class Result(NamedTuple):
    chip: str
    work: str
    cycles: int | None
    figure: str
    target: str
    met: bool
