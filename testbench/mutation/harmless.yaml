# Mutants that change nothing that a block's users can see, by target and name. The reasons are
# model-labelled, from reading the source. None has been proved.
matrix_unit:
  f3f4007e: It subtracts the first port's offset among the teams, which is always zero.
sparsecore_tile:
  970a55fe: >-
    On this chip a row is one vector, so all that this queue holds is zeros. The fetch unit counts
    its own room, and looks at neither of the queue's handshakes.
sparsecore:
  c3dda7a4: The sign changes only if the curve's value is negative, which no reciprocal's is.
  3183a989: One over a count is at most 1, and one over 0 is marked as infinite by itself.
  c1b4142a: >-
    The offsets are aligned words, so their last byte is odd, and never equal to the limit, which is
    a whole number of pages.
sparse_unit:
  924c5308: The address of the ids has 32 bits, so it never equals 2^40.
axi_adapter:
  df8d6eb7: The turn has one bit, to which adding 1 and taking 1 away do the same.
core:
  bf76e6d9: It subtracts the first channel's distance from the start of a run, which is always zero.
