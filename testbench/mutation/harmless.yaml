# Mutants that change nothing that a block's users can see, as `block: {name: reason}`. A reason is
# model-labelled, from reading the source, and not proved. Today's sample has no such mutant.
{}
