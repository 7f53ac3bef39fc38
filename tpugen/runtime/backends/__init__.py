"""The simulators. Each only reads and writes HBM and registers, and lets time pass."""
