"""Breaks the Verilog in one place at a time, to see whether the benches notice."""
