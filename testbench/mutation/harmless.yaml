# Mutants that change nothing that a block's users can see, by block and name. The reasons are
# model-labelled, from reading the source. None has been proved.
matrix_unit:
  025fed27: The reader stops at a bad row for good, so it would report the same fault again.
vmem:
  02d03d0d: An idle bank is also read for the last port, and nothing takes the result.
smem:
  1b9e3e11: The answer queue's level only says that it is full, and its room is reserved instead.
core:
  01e20067: After the second of two users it prefers the first, which wrapping round does anyway.
scalar:
  036bdeb4: Only the ALU asks whether an instruction uses rs2. The divider always reads it.
vpu:
  033b5a8c: With two pipes at size 4 a step's row is 0 or 2, each of which is its own negative.
