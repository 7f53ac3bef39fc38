# Peak: int8 275.3, bf16 275.3 Top/s
version: 1
name: v4
clock_ghz: 1.05
size: 128
cores: 2
mxus: 4
mxu_ports: 4
weight_rows: 2
sublanes: 8
vector_alus: 2
vector_lanes: 0
port_width: 0
macs_per_dsp: 1
narrow_control: false
counters: true
random: true
multiplier: true
packed_weights: false
sparsecores: 4
sparse_tiles: 16
sparse_lanes: 8
spmem: 160 KiB
sparse_partitions: 1024
links: 6
link_width: 64
max_pod: 16x16x16
cube: 4
formats:
  int8: 1
  bf16: 1
  fp8: 0
adder_depth: 4
vmem: 16 MiB
vmem_banks: 4
vmem_subbanks: 8
cmem: 128 MiB
accumulators: 1 MiB
smem: 1 MiB
imem: 64 KiB
rmem: 16 KiB
hbm: 32 GiB
hbm_gbps: 1200.0
hbm_channels: 1
axi:
  data_width: 1024
  addr_width: 64
  max_burst: 256
  ports: 4
