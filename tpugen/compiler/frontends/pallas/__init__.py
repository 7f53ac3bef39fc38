"""Pallas's TPU kernels. Each is one node of the graph, and is traced into the kernel IR."""
