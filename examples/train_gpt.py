"""Trains a small GPT on real text, with Flax and Optax. It needs `pip install -e '.[flax]'`.

    python examples/train_gpt.py                                # on one chip
    python examples/train_gpt.py --pod 2x2 --parallel fsdp      # the same step, sharded

Only the shardings differ. JAX runs it on the CPU too, from the same weights, to compare.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import tpugen

LETTERS, WIDTH, HEADS, EXPERTS, CONTEXT, BATCH = 64, 32, 4, 4, 16, 8
# The axes of the mesh that cut the batch, the weights' width, and their heads and hidden units.
BOTH = ("data", "model")
PARALLEL = {
    "data": (BOTH, None, None),
    "fsdp": (BOTH, BOTH, None),
    "tensor": (None, None, BOTH),
    "fsdp-tensor": ("data", "data", "model"),
    "experts": (BOTH, None, None),
}
OPTIMIZER = optax.adam(0.01)


def cut(mesh: Mesh | None, x: jax.Array, *axes: Any) -> jax.Array:
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P(*axes))) if mesh else x


class Experts(nn.Module):
    """Tokens go to their best expert's chip, and come back weighed by the router."""

    mesh: Mesh | None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shares = nn.softmax(nn.Dense(EXPERTS, use_bias=False, precision="highest")(x))
        chosen = nn.one_hot(shares.argmax(-1), EXPERTS)
        # An expert takes half of a sequence at most, in the order in which the tokens come.
        slots = nn.one_hot(chosen.cumsum(1) * chosen - 1, CONTEXT // 2)
        start = nn.initializers.lecun_normal(batch_axis=0)
        up = self.param("experts_up", start, (EXPERTS, WIDTH, WIDTH))
        down = self.param("experts_down", start, (EXPERTS, WIDTH, WIDTH))
        mesh, sent = self.mesh, jnp.einsum("btes,btw->ebsw", slots, x)
        sent = cut(mesh, cut(mesh, sent, None, BOTH), BOTH)
        back = jnp.einsum("ebsh,ehw->ebsw", nn.gelu(jnp.einsum("ebsw,ewh->ebsh", sent, up)), down)
        back = cut(mesh, cut(mesh, back, BOTH), None, BOTH)
        return jnp.einsum("btes,ebsw->btw", slots * shares[..., None], back)


class Gpt(nn.Module):
    parallel: str
    mesh: Mesh | None = None

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        def norm(x: jax.Array) -> jax.Array:
            return nn.LayerNorm()(cut(self.mesh, x, batch))

        batch, _, inner = PARALLEL[self.parallel]
        x = nn.Embed(LETTERS, WIDTH)(tokens) + nn.Embed(CONTEXT, WIDTH)(jnp.arange(CONTEXT))
        attention = nn.MultiHeadAttention(HEADS, use_bias=False)
        x += attention(norm(x), mask=nn.make_causal_mask(np.zeros((1, CONTEXT))))
        if self.parallel == "experts":
            x += Experts(self.mesh)(norm(x))
        else:
            hidden = cut(self.mesh, nn.Dense(4 * WIDTH, name="up")(norm(x)), batch, None, inner)
            x += nn.Dense(WIDTH, name="down")(nn.gelu(hidden))
        return cut(self.mesh, nn.Dense(LETTERS, name="head")(norm(x)), batch, None, inner)


def step(model: Gpt, state: Any, tokens: jax.Array) -> tuple[Any, jax.Array]:
    def loss_of(weights: Any) -> jax.Array:
        logits: Any = model.apply(weights, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    weights, moments = state
    loss, gradients = jax.value_and_grad(loss_of)(weights)
    updates, moments = OPTIMIZER.update(gradients, moments)
    return (optax.apply_updates(weights, updates), moments), loss


def shardings(mesh: Mesh, parallel: str, state: Any) -> tuple[Any, NamedSharding]:
    """Those of the weights and Adam's moments, which have the same names, and that of a batch."""
    batch, width, inner = PARALLEL[parallel]
    axes = dict.fromkeys(("query", "key", "value", "up", "head"), (width, inner))
    axes |= {"out": (inner, None, width), "down": (inner, width), "embedding": (None, width)}
    axes |= dict.fromkeys(("experts_up", "experts_down"), (BOTH,))

    def of(path: Any, x: Any) -> NamedSharding:
        found = (axes[key.key] for key in path if getattr(key, "key", None) in axes)
        return NamedSharding(mesh, P(*next(found, ()) if x.ndim > 1 else ()))

    return jax.tree.map_with_path(of, state), NamedSharding(mesh, P(batch))


def batches(text: str, count: int) -> Iterator[np.ndarray]:
    """ASCII from the space up, without lower case."""
    letters = (np.array([*map(ord, " ".join(text.upper().split()))]) - ord(" ")) % LETTERS
    starts = np.random.default_rng(0).integers(len(letters) - CONTEXT, size=(count, BATCH, 1))
    yield from letters[starts + np.arange(CONTEXT + 1)].astype(np.int32)


def train(run: Callable[..., Any], state: Any, text: str, steps: int) -> tuple[Any, np.ndarray]:
    losses = []
    for tokens in batches(text, steps):
        state, loss = run(state, tokens)
        losses.append(float(loss))
    return jax.tree.map(np.asarray, state[0]), np.array(losses)


def main() -> int:
    parser = argparse.ArgumentParser(description="Trains a small GPT on the RTL.")
    parser.add_argument("chip", nargs="?", default="v5e")
    parser.add_argument("--size", type=int, default=8)
    parser.add_argument("--backend")
    parser.add_argument("--pod", default="1x1")
    parser.add_argument("--parallel", choices=PARALLEL, default="data")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    options = parser.parse_args()

    text, model = options.text.read_text(encoding="utf-8"), Gpt(options.parallel)
    weights = model.init(jax.random.key(0), np.zeros((1, CONTEXT), np.int32))
    state = jax.tree.map(np.asarray, (weights, OPTIMIZER.init(weights)))
    with tpugen.Pod(options.chip, options.pod, options.size, options.backend) as pod:
        mesh = tpugen.jax.mesh(pod, BOTH)
        of_state, of_tokens = shardings(mesh, options.parallel, state)
        on_the_pod = tpugen.jax.jit(
            partial(step, model.clone(mesh=mesh)),
            pod,
            in_shardings=(of_state, of_tokens),
            out_shardings=(of_state, None),
            donate_argnums=0,
        )
        ours, losses = train(on_the_pod, state, text, options.steps)
    theirs, expected = train(jax.jit(partial(step, model)), state, text, options.steps)

    for number, (a, b) in enumerate(zip(losses, expected, strict=True)):
        print(f"step {number}: loss {a:.4f} on the pod, {b:.4f} on the CPU")
    leaves = zip(*map(jax.tree.leaves, (state[0], ours, theirs)), strict=True)
    changes = [((a - w).ravel(), (b - w).ravel()) for w, a, b in leaves if w.ndim > 1]
    cosine = min(a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in changes)
    fall, apart = 1 - expected[-1] / expected[0], abs(losses / expected - 1).max()
    print(f"The loss fell by {fall:.0%}, and the two stayed within {apart:.2%}.")
    print(f"Each weight matrix changed as on the CPU, with a cosine of {cosine:.4f} or more.")
    if pod.stats.cycles:
        print(f"A step takes {pod.stats.cycles:,} cycles.")
    return 0 if fall >= 0.25 and apart <= 0.02 and cosine >= 0.95 else 1


if __name__ == "__main__":
    sys.exit(main())
