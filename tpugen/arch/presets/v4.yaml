# The published dimensions of TPU v4.
# ~ marks a figure that is derived or assumed, and * one that is known only at second hand.
version: 1
name: v4
clock_ghz: 1.05
size: 128
cores: 2
mxus: 4
mxu_ports: 4  # ~
weight_rows: 2  # ~
sublanes: 8
vector_alus: 2  # *
sparsecores: 4
sparse_tiles: 16
sparse_partitions: 1024
sparse_lanes: 8
spmem: 160 KiB  # *
formats:
  int8: 1
  bf16: 1
vmem: 16 MiB
vmem_subbanks: 8  # ~
cmem: 128 MiB
accumulators: 1 MiB  # ~
smem: 1 MiB
imem: 64 KiB  # ~
hbm: 32 GiB
hbm_gbps: 1200
links: 6
link_width: 64  # ~ the power of two that comes nearest to 50* GB/s
max_pod: 16x16x16
cube: 4
