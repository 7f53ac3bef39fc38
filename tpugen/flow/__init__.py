"""From a chip to files and programs: tools, Verilog, simulator builds and their cache."""
