"""The kernel IR: what the scalar unit does, as nested statements."""
