"""Looks bags up in an embedding table that is sharded over all the SparseCores of a pod.

Row `id` lives on chip `id % chips`, and so on SparseCore `id % sparsecores` of the pod. The chips
all-gather their ids. Each sums the rows that it has, by giving the other ids a weight of zero, and
a reduce-scatter adds up those sums and takes each bag back to the chip that asked.
"""

import sys

import numpy as np
from common import run_checked_on_pod, run_pod_example

import tpugen
from tpugen import lang as tl
from tpugen import ops

ROWS, WIDTH, BAGS, BAG = 4096, 16, 16, 8


def sharded_lookup(pod: tpugen.Pod) -> None:
    chips, bits = len(pod), len(pod).bit_length() - 1
    if chips != 1 << bits:
        raise tpugen.InputError(f"this example takes a power of two of chips, not {chips}")
    p = tl.ProgramBuilder(pod.chip, pod.topology)
    shard = p.input("shard", "float32", (ROWS // chips, WIDTH))
    ids = ops.all_gather(p, p.input("ids", "int32", (BAGS * BAG,)))

    def is_mine(ids: tl.Array) -> tl.Array:
        return (ids & chips - 1) == p.chip_id

    # The other ids all become row 0, which a SparseCore fetches once and remembers.
    rows = ops.elementwise(p, lambda ids: tl.where(is_mine(ids), ids >> bits, 0), ids)
    weights = ops.elementwise(p, lambda ids: is_mine(ids).astype("float32"), ids, dtype="float32")
    offsets = p.constant(np.arange(chips * BAGS, dtype=np.int32) * BAG)
    partial = ops.embedding_bag(p, shard, rows, offsets, weights=weights)
    ops.reduce_scatter(p, partial, p.output("sums", "float32", (BAGS, WIDTH)))

    # Small integers, so that every sum is exact.
    random = np.random.default_rng(0)
    table = random.integers(-99, 100, (ROWS, WIDTH))
    bags = random.integers(ROWS, size=(chips, BAGS, BAG))
    inputs = [{"shard": table[chip::chips], "ids": own.ravel()} for chip, own in enumerate(bags)]
    outputs = run_checked_on_pod(pod, p.build(), inputs)
    if (np.stack([own["sums"] for own in outputs]) != table[bags].sum(axis=2)).any():
        raise tpugen.MismatchError("the result differs from NumPy's")
    fetches = [tile["fetches"] for tile in pod.stats.tile_counters]
    print(f"result       as NumPy's; {len(fetches)} tiles each fetched {min(fetches)} rows or more")


if __name__ == "__main__":
    sys.exit(run_pod_example(sharded_lookup, __doc__, "2x2", "v4", "4"))
