"""Programs for the chip: the assembler, the kernel builder and the kernel library."""
