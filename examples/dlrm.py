"""Trains a small DLRM-style recommender on synthetic clicks, as one program on the RTL.

A sample has dense features, and a bag of ids in each of two tables. The SparseCores look the bags
up while the TensorCores run the bottom layer, and update the tables while those update the layers.
"""

import sys

import numpy as np
from common import run_checked, run_example

import tpugen
from tpugen import lang as tl
from tpugen import ops

ROWS, BAG_SIZES, DENSE, WIDTH = 200, (1, 3), 8, 16
BATCH, STEPS, HELD_OUT, LEARNING_RATE = 64, 20, 4, 0.5
TABLES = range(len(BAG_SIZES))


def clicks(random: np.random.Generator) -> dict[str, np.ndarray]:
    """A click follows from the dense features, and from a hidden taste for each id."""
    shape = (STEPS + HELD_OUT, BATCH)
    data: dict[str, np.ndarray] = {"dense": random.normal(size=(*shape, DENSE))}
    appeal = data["dense"] @ random.normal(0, 0.2, DENSE)
    for table, size in enumerate(BAG_SIZES):
        data[f"ids{table}"] = ids = (random.zipf(1.3, (*shape, size)) - 1) % ROWS
        appeal += random.normal(size=ROWS)[ids].sum(axis=-1)
    return data | {"clicked": (appeal > np.median(appeal))[..., None].astype(np.float32)}


class Model:
    """The interaction is DLRM's: a product of each pair of the three vectors."""

    def __init__(self, p: tl.ProgramBuilder, start: dict[str, np.ndarray]) -> None:
        self.p = p
        self.w = {name: p.state(name, "float32", array.shape) for name, array in start.items()}
        self.offsets = [p.constant(np.arange(BATCH, dtype=np.int32) * n) for n in BAG_SIZES]
        for table in TABLES:  # Zipf's law makes the first rows hot
            ops.pin_rows(p, self.w[f"table{table}"], 16)

    def forward(self, dense: tl.Tensor, ids: list[tl.Tensor]) -> list[tl.Tensor]:
        p, w = self.p, self.w
        bags = [ops.embedding_bag(p, w[f"table{t}"], ids[t], self.offsets[t]) for t in TABLES]
        return [ops.matmul(p, dense, w["bottom"], epilogue=tl.relu), *bags]

    def predict(self, vectors: list[tl.Tensor], out: tl.Tensor) -> None:
        def body(a: tl.Ref, b: tl.Ref, c: tl.Ref, top: tl.Ref, out: tl.Ref) -> None:
            out[...] = tl.sigmoid(_logit(a[...], b[...], c[...], top[...]))

        self.p.call(body, inputs=[*vectors, self.w["top"]], outputs=[out])

    def step(self, dense: tl.Tensor, ids: list[tl.Tensor], clicked: tl.Tensor) -> None:
        p, w, vectors = self.p, self.w, self.forward(dense, ids)
        gradients = [p.temporary("float32", (BATCH, WIDTH), hbm=True) for _ in vectors]
        error = p.temporary("float32", (BATCH, 1))

        def backward(*refs: tl.Ref) -> None:
            (a, b, c, top, y), (e, da, db, dc) = (ref[...] for ref in refs[:5]), refs[5:]
            e[...] = (tl.sigmoid(_logit(a, b, c, top)) - y) / BATCH
            da[...] = tl.where(a > 0, e[...] * (b + c + top), 0)
            db[...], dc[...] = e[...] * (a + c + top), e[...] * (a + b + top)

        p.call(backward, inputs=[*vectors, w["top"], clicked], outputs=[error, *gradients])
        for t in TABLES:
            bags = (w[f"table{t}"], ids[t], self.offsets[t], gradients[1 + t])
            adagrad = {"optimizer": "adagrad", "squares": w[f"squares{t}"]}
            ops.embedding_update(p, *bags, learning_rate=0.1, **adagrad)

        def descend(*refs: tl.Ref) -> None:
            x, da, e, a, b, c, bottom, top = (ref[...] for ref in refs[:8])
            refs[8][...] = bottom - tl.dot(tl.transpose(x), da) * LEARNING_RATE
            refs[9][...] = top - (e * (a + b + c)).sum(axis=0) * LEARNING_RATE

        layers = [w["bottom"], w["top"]]
        p.call(descend, inputs=[dense, gradients[0], error, *vectors, *layers], outputs=layers)


def _logit(a: tl.Array, b: tl.Array, c: tl.Array, top: tl.Array) -> tl.Array:
    return (a * b + a * c + b * c + (a + b + c) * top).sum()


def train(device: tpugen.Device) -> None:
    random = np.random.default_rng(0)
    data = clicks(random)
    start = {"bottom": random.normal(0, 0.1, (DENSE, WIDTH)), "top": np.full((1, WIDTH), 0.2)}
    for table in TABLES:
        start[f"table{table}"] = random.normal(0, 0.05, (ROWS, WIDTH))
        start[f"squares{table}"] = np.zeros((ROWS, WIDTH))

    model = Model(p := tl.ProgramBuilder(device.chip), start)
    dense = p.input("dense", "bf16", data["dense"].shape)
    clicked = p.input("clicked", "float32", data["clicked"].shape)
    ids = [p.input(f"ids{t}", "int32", data[f"ids{t}"].shape) for t in TABLES]
    chances = p.output("chances", "float32", (HELD_OUT, BATCH, 1))
    with p.loop(STEPS) as n:
        model.step(dense[n], [x[n].reshape(-1) for x in ids], clicked[n])
    with p.loop(HELD_OUT) as n:
        vectors = model.forward(dense[n + STEPS], [x[n + STEPS].reshape(-1) for x in ids])
        model.predict(vectors, chances[n])

    guesses = run_checked(device, p.build(), start | data)["chances"] > 0.5
    stats = device.stats
    if stats.cycles:
        share = stats.counters["sparse_busy"] / stats.cycles
        print(f"SparseCores  busy in {share:.0%} of the cycles")
    for name in ("lookups", "fetches"):
        print(f"{name:<12} by tile: {[tile[name] for tile in stats.tile_counters]}")
    accuracy = np.mean(guesses == data["clicked"][STEPS:])
    print(f"accuracy     {accuracy:.2%} of {guesses.size} held-out samples; chance is 50%")


if __name__ == "__main__":
    sys.exit(run_example(train, __doc__, "v4", "4"))
