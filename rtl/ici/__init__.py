"""The inter-chip interconnect: links, the router, and remote DMA."""
