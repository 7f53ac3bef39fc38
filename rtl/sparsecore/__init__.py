"""The SparseCores: embedding lookups and updates."""
