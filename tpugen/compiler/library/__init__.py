"""What several front ends need, built from the graph's few operations."""
