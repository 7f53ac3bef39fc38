"""Liberty's Boolean functions, as truth tables."""

import re
from collections import deque
from collections.abc import Mapping, Sequence

MOST_INPUTS = 6
ALL_ROWS = (1 << (1 << MOST_INPUTS)) - 1

_TOKEN = re.compile(r"[\w\[\]]+|\S")


def columns(inputs: Sequence[str]) -> dict[str, int]:
    """Each input's own truth table. In row ``n`` of a table, input ``i`` is bit ``i`` of ``n``."""
    if len(inputs) > MOST_INPUTS:
        raise ValueError(f"a function of {', '.join(inputs)} has over {MOST_INPUTS} inputs")
    rows = range(1 << MOST_INPUTS)
    return {name: sum((row >> i & 1) << row for row in rows) for i, name in enumerate(inputs)}


def truth_table(function: str, names: Mapping[str, int]) -> int:
    """``names`` has the table of each name that ``function`` may use.

    From the tightest, the operators are not (``!a``, ``a'``), xor (``^``), and (``*``, ``&`` or a
    space), and or (``+``, ``|``).
    """
    tokens, known = deque([*_TOKEN.findall(function), ""]), {"0": 0, "1": ALL_ROWS, **names}
    complaint = ValueError(f"cannot read the function {function!r}")

    def takes(*choices: str) -> bool:
        if found := tokens[0] in choices:
            tokens.popleft()
        return found

    def either() -> int:
        table = both()
        while takes("+", "|"):
            table |= both()
        return table

    def both() -> int:
        table = differ()
        while takes("*", "&") or tokens[0] not in ("+", "|", ")", ""):
            table &= differ()
        return table

    def differ() -> int:
        table = operand()
        while takes("^"):
            table ^= operand()
        return table

    def operand() -> int:
        if takes("!"):
            return operand() ^ ALL_ROWS
        if takes("("):
            table = either()
            if not takes(")"):
                raise complaint
        elif tokens[0] in known:
            table = known[tokens.popleft()]
        else:
            raise complaint
        while takes("'"):
            table ^= ALL_ROWS
        return table

    table = either()
    if tokens[0]:
        raise complaint
    return table
