"""Estimates a transformer from its config: its network, the steps of that, and a sample of it."""
