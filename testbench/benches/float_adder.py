"""The fp32 adder against NumPy."""

import numpy as np

from tpugen.models.numbers import add
from tpugen.testbench.bench import Bench, scenario
from tpugen.testbench.stimulus import float_bits, with_specials

_EACH = 600


def _pairs(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    def bits(low: int, high: int) -> np.ndarray:
        return float_bits(random, (_EACH,), low, high)

    def sparse(x: np.ndarray) -> np.ndarray:
        """Long runs of zeros or ones in the fraction, which make ties and carries."""
        run = ((1 << random.integers(0, 24, _EACH)) - 1).astype(np.uint32)
        return np.where(random.random(_EACH) < 0.5, x & ~run, x | run)

    close = bits(0, 254)
    pairs = [
        (bits(0, 255), bits(0, 255)),
        (bits(110, 140), bits(110, 140)),
        (sparse(bits(110, 140)), sparse(bits(110, 140))),
        (close, close ^ np.uint32(1 << 31) ^ bits(0, 0) % (1 << random.integers(0, 24, _EACH))),
        (sparse(bits(0, 3)), sparse(bits(0, 3))),
        (sparse(bits(253, 254)), sparse(bits(228, 254))),
        (with_specials(random, bits(0, 254), 0.7), with_specials(random, bits(0, 254), 0.7)),
    ]
    a, b = (np.concatenate(side).astype(np.uint32) for side in zip(*pairs, strict=True))
    return a, b


@scenario
async def sums_match_numpy(bench: Bench) -> None:
    a, b = _pairs(bench.numpy)
    expected = add(a.view(np.float32), b.view(np.float32)).view(np.uint32)
    depth = bench.chip.adder_depth
    for index in range(len(a) + depth):
        if index < len(a):
            bench.drive(a=a[index], b=b[index])
        await bench.cycles()
        if (due := index - depth) >= 0:
            total = bench.get("total")
            assert total == expected[due], (
                f"{a[due]:#010x} + {b[due]:#010x} is {expected[due]:#010x}, not {total:#010x}"
            )
