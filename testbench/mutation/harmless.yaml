# Mutants that change nothing that a block's users can see, by target and name. The reasons are
# model-labelled, from reading the source. None has been proved.
{}
