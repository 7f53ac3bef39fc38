"""The RV32IM scalar unit, and the queues that carry its commands."""
