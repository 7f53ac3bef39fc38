"""Synthesis with Yosys, and placing and routing with nextpnr."""
