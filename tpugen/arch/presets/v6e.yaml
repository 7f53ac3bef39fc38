# The published dimensions of TPU v6e.
# ~ marks a figure that is derived or assumed.
version: 1
name: v6e
clock_ghz: 1.75  # ~
size: 256
cores: 1
mxus: 2
mxu_ports: 2  # ~
weight_rows: 2  # ~
sublanes: 4  # ~ of 256 lanes, for the published 8 of 128
vector_alus: 4  # ~
sparsecores: 2
sparse_tiles: 16
sparse_partitions: 1024
sparse_lanes: 8
spmem: 256 KiB
formats:
  int8: 2
  bf16: 1
packed_weights: true  # ~
vmem: 128 MiB
vmem_subbanks: 8  # ~
accumulators: 4 MiB  # ~
smem: 1 MiB
imem: 64 KiB  # ~
hbm: 32 GiB
hbm_gbps: 1638
links: 4
link_width: 64  # ~ the power of two that comes nearest to 100 GB/s
max_pod: 16x16
