# The published dimensions of TPU v2.
# ~ marks a figure that is derived or assumed.
version: 1
name: v2
clock_ghz: 0.7
size: 128
cores: 2
mxus: 1
weight_rows: 2  # ~
sublanes: 8
vector_alus: 2
formats:
  bf16: 1
vmem: 16 MiB
vmem_subbanks: 8  # ~
accumulators: 1 MiB  # ~
smem: 16 KiB
imem: 64 KiB  # ~
hbm: 16 GiB
hbm_gbps: 700
links: 4
link_width: 64  # ~ the power of two that comes nearest to 62 GB/s
max_pod: 16x16
