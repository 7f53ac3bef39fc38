"""The code generator: instructions from the kernel IR, and routines from formulas."""
