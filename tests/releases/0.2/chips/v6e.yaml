# Peak: int8 917.5, bf16 458.8 Top/s
version: 1
name: v6e
clock_ghz: 1.75
size: 256
cores: 1
mxus: 2
mxu_ports: 2
weight_rows: 2
sublanes: 4
vector_alus: 4
vector_lanes: 0
port_width: 0
macs_per_dsp: 1
narrow_control: false
counters: true
random: true
multiplier: true
packed_weights: true
sparsecores: 2
sparse_tiles: 16
sparse_lanes: 8
spmem: 256 KiB
sparse_partitions: 1024
links: 4
link_width: 64
max_pod: 16x16
cube: 0
formats:
  int8: 2
  bf16: 1
  fp8: 0
adder_depth: 4
vmem: 128 MiB
vmem_banks: 4
vmem_subbanks: 8
cmem: 0 B
accumulators: 4 MiB
smem: 1 MiB
imem: 64 KiB
rmem: 16 KiB
hbm: 32 GiB
hbm_gbps: 1638.0
hbm_channels: 1
axi:
  data_width: 1024
  addr_width: 64
  max_burst: 256
  ports: 8
