"""The functions of the maths library, and how closely each is to be computed."""

from enum import StrEnum, auto


class Function(StrEnum):
    DIVIDE = auto()
    POWER = auto()
    SQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    FLOOR = auto()
    CEIL = auto()
    NEAREST = auto()
    SIGMOID = auto()
    SOFTPLUS = auto()
    GELU_TANH = auto()
    GELU_BF16 = auto()
    """The erf form, for a result that is rounded to bf16: within an eighth of a step of that."""
    LEAKY_RELU = auto()
    ELU = auto()

    @property
    def operands(self) -> int:
        return 2 if self in (self.DIVIDE, self.POWER, self.LEAKY_RELU, self.ELU) else 1


class Accuracy(StrEnum):
    QUICK = auto()
    """For a caller that knows its operands: a divisor is below 2^126, and 1 is added to an odd
    function, so that its error near 0 may be absolute."""
    CLOSE = auto()
    """Within a few parts in a million, for any float32."""
    EXACT = auto()
    """Rounded as IEEE 754 would, so that a whole number never falls just short."""
