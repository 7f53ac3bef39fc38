"""StableHLO, as JAX and XLA write it. Reading it needs the extra ``jax``."""
