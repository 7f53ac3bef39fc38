# Peak: bf16 45.88 Top/s
version: 1
name: v2
clock_ghz: 0.7
size: 128
cores: 2
mxus: 1
mxu_ports: 1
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
sparsecores: 0
sparse_tiles: 1
sparse_lanes: 4
spmem: 64 KiB
sparse_partitions: 0
links: 4
link_width: 64
max_pod: 16x16
cube: 0
formats:
  int8: 0
  bf16: 1
  fp8: 0
adder_depth: 4
vmem: 16 MiB
vmem_banks: 4
vmem_subbanks: 8
cmem: 0 B
accumulators: 1 MiB
smem: 16 KiB
imem: 64 KiB
rmem: 16 KiB
hbm: 16 GiB
hbm_gbps: 700.0
hbm_channels: 1
axi:
  data_width: 1024
  addr_width: 64
  max_burst: 256
  ports: 4
