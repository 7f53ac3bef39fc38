"""One cocotb module for each block, under the name of the block."""
