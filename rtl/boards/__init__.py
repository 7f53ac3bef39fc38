"""What surrounds a chip on an FPGA board."""
