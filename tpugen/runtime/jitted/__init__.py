"""Runs JAX functions. It needs the extra ``jax``, and only ``tpugen.jax`` imports it."""
