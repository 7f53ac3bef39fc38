"""What the host sees: registers, counters, and the control of a run."""
