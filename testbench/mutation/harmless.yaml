# Mutants that change nothing that a block's users can see, by target and name. The reasons are
# model-labelled, from reading the source. None has been proved.
vpu:
  0891bb31: The level drives only the queue's `ready`, which the pipe ignores, as each row has a note.
dma:
  de2c98a4: An unsigned number that is not zero is above zero.
vmem:
  bcbd5ad0: The first write port never waits, so its register takes garbage only while it is not valid.
sparsecore_tile:
  cc893662: The level drives only the queue's `ready`, and the fetch unit counts its own room.
sparsecore:
  597d7e6c: The level drives only the queue's `ready`, and the fetch unit counts its own room.
  447b2500: >-
    A replay offers its one run only to an idle fetch unit, and what that holds while idle is never
    used.
axi_adapter:
  a083eaf2: The lane has one bit, to which adding 1 and taking 1 away do the same.
lean_mxu:
  3261754a: It subtracts zero in place of adding it.
