"""Scales a product's result by rows, in place of its left operand, where the result is narrower.

So attention's weights need no pass of their own to be normalised. They are then rounded to bf16
before the scaling and not after it, which changes their last bits but not their accuracy.
"""

from dataclasses import replace

from tpugen.compiler.frontends.pallas.syntax import Body, Equation, Name


def _sole_maker(x: Name, body: Body) -> Equation | None:
    return x.maker if len(x.readers) == 1 and x.maker in body.equations else None


def _postponed(product: Equation, body: Body) -> list[Equation] | None:
    (left, right), (result,) = product.operands, product.results
    (summed, _), (batch, _) = product.settings["dimension_numbers"]
    rounding = scaling = _sole_maker(left, body)
    if rounding and rounding.name == "convert_element_type" and left.dtype == "bf16":
        scaling = _sole_maker(rounding.operands[0], body)
    if not (rounding and scaling) or scaling.name not in ("div", "mul") or batch:
        return None
    x, column = scaling.operands
    if (
        (len(x.shape), len(result.shape), tuple(summed)) != (2, 2, (1,))
        or column.shape != (x.shape[0], 1)
        or {x.dtype, result.dtype} != {"float32"}
        or result.shape[1] >= x.shape[1]
    ):
        return None
    rounded, sums = Name(left.dtype, x.shape), Name(result.dtype, result.shape)
    first = [] if rounding is scaling else [replace(rounding, operands=[x], results=[rounded])]
    plain = replace(product, operands=[rounded if first else x, right], results=[sums])
    return [*first, plain, replace(scaling, operands=[sums, column], results=[result])]


def postpone_scalings(body: Body) -> None:
    """The body must be pruned before, and again afterwards."""
    for inner in (y for x in body.equations for y in x.bodies):
        postpone_scalings(inner)
    each = ((x.name == "dot_general" and _postponed(x, body)) or [x] for x in body.equations)
    body.equations = [x for part in each for x in part]
