# Mutants that change nothing that a block's users can see, by block and name. The reasons are
# model-labelled, from reading the source. None has been proved.
matrix_unit:
  025fed27: The reader stops at a bad row for good, so it would report the same fault again.
core:
  01e20067: After the second of two users it prefers the first, which wrapping round does anyway.
