# The published dimensions of TPU v5p.
# ~ marks a figure that is derived or assumed, and * one that is known only at second hand.
version: 1
name: v5p
clock_ghz: 1.75
size: 128
cores: 2
mxus: 4
mxu_ports: 4  # ~
weight_rows: 2  # ~
sublanes: 8
vector_alus: 4
sparsecores: 4
sparse_tiles: 16
sparse_partitions: 1024
sparse_lanes: 8
spmem: 512 KiB
formats:
  int8: 2
  bf16: 1
packed_weights: true  # ~
vmem: 64 MiB
vmem_subbanks: 8  # ~
accumulators: 1 MiB  # ~
smem: 1 MiB
imem: 64 KiB  # ~
hbm: 95 GiB
hbm_gbps: 2765  # *
links: 6
link_width: 64  # ~ the power of two that comes nearest to 100 GB/s
max_pod: 16x20x28
cube: 4
