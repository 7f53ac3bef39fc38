"""Imports the graphs of ATen operators that ``torch.compile`` traces."""
