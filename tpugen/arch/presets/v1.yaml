# The published dimensions of TPU v1.
# ~ marks a figure that is derived or assumed.
version: 1
name: v1
clock_ghz: 0.7
size: 256
cores: 1
mxus: 1
sublanes: 4  # ~ as many ALUs as v2 has
vector_alus: 2
formats:
  int8: 1
vmem: 24 MiB
vmem_subbanks: 4  # ~
accumulators: 4 MiB
smem: 16 KiB  # ~
imem: 64 KiB  # ~
hbm: 8 GiB
hbm_gbps: 34
