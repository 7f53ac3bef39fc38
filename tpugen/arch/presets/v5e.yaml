# The published dimensions of TPU v5e.
# ~ marks a figure that is derived or assumed.
version: 1
name: v5e
clock_ghz: 1.5
size: 128
cores: 1
mxus: 4
mxu_ports: 4  # ~
weight_rows: 2  # ~
sublanes: 8
vector_alus: 4
formats:
  int8: 2
  bf16: 1
packed_weights: true  # ~
vmem: 128 MiB
vmem_subbanks: 8  # ~
accumulators: 1 MiB  # ~
smem: 1 MiB
imem: 64 KiB  # ~
hbm: 16 GiB
hbm_gbps: 819
links: 4
link_width: 32  # ~ the power of two that comes nearest to 50 GB/s
max_pod: 16x16
