# Peak: int8 0.0672, bf16 0.0672 Top/s
version: 1
name: v4
clock_ghz: 1.05
size: 4
cores: 2
mxus: 1
mxu_ports: 1
weight_rows: 1
sublanes: 1
vector_alus: 2
vector_lanes: 0
port_width: 0
macs_per_dsp: 1
narrow_control: false
counters: true
random: true
multiplier: true
packed_weights: false
sparsecores: 2
sparse_tiles: 2
sparse_lanes: 4
spmem: 16 KiB
sparse_partitions: 1024
links: 6
link_width: 8
max_pod: 16x16x16
cube: 4
formats:
  int8: 1
  bf16: 1
  fp8: 0
adder_depth: 5
vmem: 6 KiB
vmem_banks: 4
vmem_subbanks: 1
cmem: 128 KiB
accumulators: 8 KiB
smem: 16 KiB
imem: 32 KiB
rmem: 16 KiB
hbm: 32 GiB
hbm_gbps: 1200.0
hbm_channels: 1
axi:
  data_width: 64
  addr_width: 64
  max_burst: 256
  ports: 2
