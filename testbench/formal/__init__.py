"""Formal proofs of the exported Verilog. Each `.sv` file has the properties of one."""
