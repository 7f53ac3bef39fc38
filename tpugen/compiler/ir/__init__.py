"""The graph: typed operations on strided views. It knows nothing of any front end."""
