# The published dimensions of TPU v7.
# ~ marks a figure that is derived or assumed, and * one that is known only at second hand.
version: 1
name: v7
clock_ghz: 2.2  # ~
size: 256
cores: 2
mxus: 2
mxu_ports: 2  # ~
weight_rows: 2  # ~
sublanes: 8  # ~ the most that tpugen builds, of 16*
vector_alus: 4  # *
sparsecores: 4
sparse_tiles: 16
sparse_partitions: 1024
sparse_lanes: 16
spmem: 512 KiB
formats:
  int8: 2  # ~
  bf16: 1
  fp8: 2
packed_weights: true  # ~
vmem: 64 MiB
vmem_subbanks: 8  # ~
accumulators: 4 MiB  # ~
smem: 1 MiB
imem: 64 KiB  # ~
hbm: 192 GiB
hbm_gbps: 7380  # *
links: 6
link_width: 64  # ~ the power of two that comes nearest to 100* GB/s
max_pod: 16x24x24  # ~
cube: 4  # *
