"""From a graph to a program: kernels, their memory, and their code."""
