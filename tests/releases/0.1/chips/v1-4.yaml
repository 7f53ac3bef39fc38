# Peak: int8 0.0224 Top/s
version: 1
name: v1
clock_ghz: 0.7
size: 4
cores: 1
mxus: 1
sparsecores: 0
sparse_tiles: 1
sparse_lanes: 4
spmem: 64 KiB
links: 0
link_width: 8
max_pod: 16x16
cube: 0
formats:
  int8: 1
  bf16: 0
  fp8: 0
adder_depth: 4
vmem: 64 KiB
vmem_banks: 4
cmem: 0 B
accumulators: 8 KiB
smem: 16 KiB
imem: 32 KiB
rmem: 16 KiB
hbm: 8 GiB
hbm_gbps: 34.0
axi:
  data_width: 128
  addr_width: 64
  max_burst: 256
  ports: 1
