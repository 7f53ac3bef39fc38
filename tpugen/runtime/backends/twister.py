"""C++'s ``std::mt19937_64``, whose every output the standard fixes."""

from collections.abc import Iterator

import numpy as np

_WORDS, _MIDDLE, _LOW_BITS = 312, 156, np.uint64((1 << 31) - 1)


def twister(seed: int) -> Iterator[int]:
    words = [seed]
    for index in range(1, _WORDS):
        words.append((6364136223846793005 * (words[-1] ^ words[-1] >> 62) + index) % (1 << 64))
    state = np.array(words, np.uint64)
    while True:
        # The state is the last 312 terms of a recurrence, of which 156 more can be found at once.
        joined = state[:_MIDDLE] & ~_LOW_BITS | state[1 : _MIDDLE + 1] & _LOW_BITS
        x = state[_MIDDLE:] ^ joined >> 1 ^ (joined & 1) * 0xB502_6F5A_A966_19E9
        state = np.concatenate([state[_MIDDLE:], x])
        x ^= x >> 29 & 0x5555_5555_5555_5555
        x ^= x << 17 & 0x71D6_7FFF_EDA6_0000
        x ^= x << 37 & 0xFFF7_EEE0_0000_0000
        yield from (x ^ x >> 43).tolist()
