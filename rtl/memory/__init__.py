"""The row port, the on-chip memories behind it, and its adapter to AXI."""
