"""Standard cells: Liberty files, and netlists on them, with their timing and their energy."""
