"""Programs as text and as files: assembly, ELF and bundles."""
