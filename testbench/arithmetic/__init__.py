"""Proofs that the exported Verilog computes what SMT-LIB says, for every input."""
