"""The DMA engine."""
