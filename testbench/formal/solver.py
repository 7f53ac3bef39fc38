"""Bitwuzla as the program that SymbiYosys expects. Its package has only a library."""

import sys
from importlib import import_module


def main() -> None:
    if "--help" in sys.argv:
        print("--lang smt2")  # by which SymbiYosys knows a recent one
        return
    bitwuzla = import_module("bitwuzla")  # it has no type stubs
    options = bitwuzla.Options()
    options.set(bitwuzla.Option.PRODUCE_MODELS, True)
    parser = bitwuzla.Parser(bitwuzla.TermManager(), options)
    for command in sys.stdin:
        if command.startswith("(exit"):
            return
        parser.parse(command, False, False)


if __name__ == "__main__":
    main()
