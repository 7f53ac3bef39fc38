# Peak: bf16 123.2 Top/s
version: 1
name: v3
clock_ghz: 0.94
size: 128
cores: 2
mxus: 2
sparsecores: 0
sparse_tiles: 1
sparse_lanes: 4
spmem: 64 KiB
links: 4
link_width: 64
max_pod: 32x32
cube: 0
formats:
  int8: 0
  bf16: 1
  fp8: 0
adder_depth: 4
vmem: 16 MiB
vmem_banks: 4
cmem: 0 B
accumulators: 1 MiB
smem: 16 KiB
imem: 64 KiB
rmem: 16 KiB
hbm: 32 GiB
hbm_gbps: 900.0
axi:
  data_width: 1024
  addr_width: 64
  max_burst: 256
  ports: 4
