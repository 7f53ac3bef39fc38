"""Streams weights from throttled HBM past batches that stay on the chip, as TPU v1 did.

At v1's true size a 64 KiB tile of weights takes 1,350 cycles to arrive, and a batch takes a cycle
for each row. So a smaller batch leaves the array waiting for weights.
"""

import sys

import numpy as np
from common import run_example

import tpugen
from tpugen import Queue

SLOTS = 4  # tiles in VMEM
TILES = 4  # in the shorter of two runs. Their difference leaves out the start and the end.


def layer(chip: tpugen.Chip, batch: int, tiles: int) -> tpugen.Program:
    """Sums a batch's products with each tile. Only one row of it enters, and one leaves."""
    k, size, tile_bytes = tpugen.KernelBuilder(chip), chip.size, chip.size**2
    x, w = k.input("x", "int8", (size,)), k.input("w", "int8", (tiles, size, size))
    y = k.output("y", "int32", (size,))
    rows, sums, slots = k.vmem(batch * size), k.vmem(4 * size), k.vmem(SLOTS * tile_bytes)
    loaded, used = k.variable(), k.variable(0)

    k.issue("load", ticket=loaded, src=x, dst=rows, length=size)
    k.wait(Queue.LOAD, Queue.LOAD, loaded)
    k.issue("load", src=rows, dst=rows + size, length=size, count0=batch - 1, dst_stride0=size)
    with k.loop(0, tiles) as tile:
        slot = k.variable(slots + tile % SLOTS * tile_bytes)
        k.wait(Queue.LOAD, Queue.WEIGHTS, used - (SLOTS - 1))
        k.issue("load", ticket=loaded, src=w + tile * tile_bytes, dst=slot, length=tile_bytes)
        for queue in (Queue.WEIGHTS, Queue.MATMUL):
            k.wait(queue, Queue.LOAD, loaded)
        where = {"src": rows, "src_stride0": size, "weights": slot, "weight_stride": size}
        extents = {"m": batch, "k": size, "n": size}
        k.issue("matmul", "int8", "int8", ticket=used, accumulate=tile, **where, **extents)
    k.issue("drain", ticket=used, acc=batch - 1, m=1, n=size, dst=sums)
    k.wait(Queue.STORE, Queue.DRAIN, used)
    k.issue("store", src=sums, dst=y, length=4 * size)
    return k.build()


def cycles(device: tpugen.Device, batch: int, tiles: int) -> int:
    size, random = device.chip.size, np.random.default_rng(0)
    x, w = random.integers(-128, 128, size), random.integers(-128, 128, (tiles, size, size))
    y = device.execute(layer(device.chip, batch, tiles), {"x": x, "w": w})["y"]
    if (y != x @ w.sum(axis=0)).any():
        raise tpugen.MismatchError("the RTL differs from NumPy")
    if device.stats.cycles is None:
        raise tpugen.InputError("the model counts no cycles; pick a simulator")
    return device.stats.cycles


def roofline(device: tpugen.Device) -> None:
    chip = device.chip
    if (chip.cores, chip.formats["int8"]) != (1, 1):
        raise tpugen.InputError("this example needs one core and single-rate int8, as v1 has")
    ridge = chip.size**2 * chip.clock_ghz / chip.hbm_gbps
    print(f"{chip.hbm_gbps:g} GB/s at {chip.clock_ghz:g} GHz: a tile every {ridge:,.0f} cycles")
    print("batch  cycles per tile  array busy")
    for share in (1 / 8, 1 / 2, 1, 3 / 2):
        batch = min(max(round(share * ridge), 2), chip.bank_rows)
        per_tile = (cycles(device, batch, 2 * TILES) - cycles(device, batch, TILES)) / TILES
        print(f"{batch:>5,}  {per_tile:>15,.0f}  {batch / per_tile:>10.0%}", flush=True)
    print("Every result is bit-exact against NumPy.")


if __name__ == "__main__":
    sys.exit(run_example(roofline, __doc__, "v1", "full", tpugen.SimulatedHbm(throttle=True)))
