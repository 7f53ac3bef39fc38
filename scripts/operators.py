"""Runs all of ONNX's node tests on the chip model, and writes docs/operators.md from them."""

import logging
import re
from collections import defaultdict
from pathlib import Path

import onnx

from tpugen.compiler.frontends.onnx.graphs import OPERATORS
from tpugen.testbench.onnx_nodes import node_tests, refusal

_PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
_TYPE = re.compile(r"(?:has no|the type) (\w+)|of (int64)")
_INTRODUCTION = """\
# ONNX operators

`make operators` writes this page. It runs the {total:,} node tests of ONNX {version} through
`tpugen.onnx_backend`, on the model of v5e at size 8, at the highest precision.

**{passed:,} pass at their own tolerance, and the other {refused:,} are refused by name.**
None gives a wrong answer. The table has the tests of a single node; {composed:,} of the passes are
tests of an operator's definition in terms of others.

| Operator | Tests that pass | What is refused in the others |
| --- | --- | --- |
"""


def _cause(message: str) -> str:
    if found := _TYPE.search(message):
        return f"`{found[1] or found[2]}`"
    if "is not a tensor" in message:
        return "inputs that are not tensors"
    found = re.search(r"\((.*?)\):", message) or re.search(r"\n  (\S+):", message)
    return found[1] if found else message


def main() -> None:
    logging.getLogger("tpugen").setLevel(logging.ERROR)
    by_operator: dict[str, list[str | None]] = defaultdict(list)
    for case in node_tests():
        nodes = case.model.graph.node
        single = len(nodes) == 1 and "_expanded" not in case.name
        by_operator[nodes[0].op_type if single else ""].append(refusal(case))
    total, passed = len(node_tests()), sum(x.count(None) for x in by_operator.values())
    text = _INTRODUCTION.format(
        total=total,
        version=onnx.__version__,
        passed=passed,
        refused=total - passed,
        composed=by_operator.pop("").count(None),
    )
    for name, results in sorted(by_operator.items()):
        if None in results or name in OPERATORS:
            causes = ", ".join(sorted({_cause(message) for message in results if message}))
            text += f"| {name} | {results.count(None)} of {len(results)} | {causes} |\n"
    never = sorted({name for name, x in by_operator.items() if None not in x} - set(OPERATORS))
    _PAGE.write_text(f"{text}\nNot supported: {', '.join(never)}.\n")


if __name__ == "__main__":
    main()
