"""Layers written in JAX, on the RTL of v5e at size 16 as it ships."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import yardsticks
from bench_pods import BATCH, LEARNING_RATE, SIZE, WIDTH
from bench_result import Result
from jax.sharding import NamedSharding, PartitionSpec

import tpugen
from tpugen.arch.formats import BF16

_WIDTH, _HEADS, _HIDDEN = 768, 12, 3072
_ADAM = optax.adam(1e-4)


def normal(*shape: int, scale: float = 1) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)


def bert_weights() -> dict[str, Any]:
    shapes = dict.fromkeys(("q", "k", "v", "out"), (_WIDTH, _WIDTH))
    shapes |= {"up": (_WIDTH, _HIDDEN), "down": (_HIDDEN, _WIDTH)}
    random = np.random.default_rng(0)

    def draw(*shape: int, scale: float = 0.1) -> np.ndarray:
        return random.normal(0, scale, shape).astype(np.float32)

    weights = {name: (draw(k, n, scale=k**-0.5), draw(n)) for name, (k, n) in shapes.items()}
    return weights | {name: (1 + draw(_WIDTH), draw(_WIDTH)) for name in ("norm1", "norm2")}


def bert_layer(w: Any, x: jax.Array) -> jax.Array:
    def dense(name: str, x: jax.Array) -> jax.Array:
        return x @ w[name][0] + w[name][1]

    def norm(name: str, x: jax.Array) -> jax.Array:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
        return centred * scale * w[name][0] + w[name][1]

    q, k, v = (dense(name, x).reshape(*x.shape[:2], _HEADS, -1) for name in "qkv")
    x = norm("norm1", x + dense("out", jax.nn.dot_product_attention(q, k, v).reshape(x.shape)))
    return norm("norm2", x + dense("down", jax.nn.gelu(dense("up", x), approximate=False)))


def bert_step(w: Any, moments: Any, x: jax.Array, target: jax.Array) -> tuple[Any, ...]:
    """As within a model, it also gives the gradient of the layer's input."""

    def loss_of(w: Any, x: jax.Array) -> jax.Array:
        return ((bert_layer(w, x) - target) ** 2).mean()

    loss, (gradients, of_x) = jax.value_and_grad(loss_of, (0, 1))(w, x)
    updates, moments = _ADAM.update(gradients, moments)
    return optax.apply_updates(w, updates), moments, loss, of_x


def mlp_step(weights: Any, x: jax.Array, target: jax.Array) -> Any:
    """The step of ``bench_pods``."""

    def loss_of(w: Any) -> jax.Array:
        return ((jax.nn.relu(x @ w[0]) @ w[1] - target) ** 2).sum() / 2

    gradients = jax.grad(loss_of)(weights)
    return jax.tree.map(lambda w, g: w - g * (LEARNING_RATE / len(x)), weights, gradients)


def check(got: Any, want: Any, before: Any = 0) -> None:
    a, b = ((np.asarray(x, float) - before).ravel() for x in (got, want))
    if not (cosine := a @ b / np.linalg.norm(a) / np.linalg.norm(b)) > 0.99:
        raise tpugen.MismatchError(f"a result has a cosine of {cosine:.4f} to JAX's on the CPU")


def inference() -> Iterator[Result]:
    w, x, exported = bert_weights(), normal(1, 128, _WIDTH), yardsticks.bert_layer(128)
    with tpugen.Device("v5e", SIZE) as device:
        device.run(exported.model, exported.inputs)
        from_onnx = device.stats.cycles or 1
        check(tpugen.jax.jit(lambda x: bert_layer(w, x), device)(x), bert_layer(w, jnp.asarray(x)))
    more = (cycles := device.stats.cycles or 1) / from_onnx - 1
    yield Result("v5e", "BERT layer in JAX", cycles, f"{more:+.1%} on ONNX", "5%", more <= 0.05)


def training(tokens: int = 512) -> Iterator[Result]:
    w, (x, target) = bert_weights(), normal(2, 1, tokens, _WIDTH)
    inputs = w, _ADAM.init(w), x, target
    with tpugen.Device("v5e", SIZE) as device:
        got = tpugen.jax.jit(bert_step, device, donate_argnums=(0, 1))(*inputs)
        want = jax.jit(bert_step)(*inputs)
        check(got[3], want[3])
        for name in w:
            check(got[1][0].mu[name][0], want[1][0].mu[name][0])
            check(got[0][name][0], want[0][name][0], w[name][0])
    cycles, macs = device.stats.cycles or 1, 3 * yardsticks.bert_layer(tokens).macs
    share = macs / cycles / device.chip.peak_macs(BF16)
    yield Result("v5e", "its step with Adam", cycles, f"{share:.1%} of peak", "70%", share >= 0.7)


def _mlp_cycles(shape: tuple[int, int]) -> int:
    with tpugen.Pod("v5e", shape, SIZE) as pod:
        mesh = tpugen.jax.mesh(pod, "data", len(pod))
        whole, cut = (NamedSharding(mesh, PartitionSpec(*x)) for x in ((), ("data",)))
        w = list(normal(2, WIDTH, WIDTH, scale=WIDTH**-0.5))
        x, target = normal(2, BATCH * len(pod), WIDTH).astype(jnp.bfloat16)
        step = tpugen.jax.jit(mlp_step, pod, in_shardings=(whole, cut, cut), out_shardings=whole)
        for results in zip(step(w, x, target), mlp_step(w, x, target), w, strict=True):
            check(*results)
    return pod.stats.cycles or 1


def data_parallel() -> Iterator[Result]:
    one, four = _mlp_cycles((1, 1)), _mlp_cycles((2, 2))
    yield Result("v5e", "training step of the MLP, in JAX", one)
    yield Result("2x2 of v5e", "the same on each", four, f"{one / four:.1%} efficiency")
