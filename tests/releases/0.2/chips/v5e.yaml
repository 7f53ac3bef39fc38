# Peak: int8 393.2, bf16 196.6 Top/s
version: 1
name: v5e
clock_ghz: 1.5
size: 128
cores: 1
mxus: 4
mxu_ports: 4
weight_rows: 2
sublanes: 8
vector_alus: 4
vector_lanes: 0
port_width: 0
macs_per_dsp: 1
narrow_control: false
counters: true
random: true
multiplier: true
packed_weights: true
sparsecores: 0
sparse_tiles: 1
sparse_lanes: 4
spmem: 64 KiB
sparse_partitions: 0
links: 4
link_width: 32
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
accumulators: 1 MiB
smem: 1 MiB
imem: 64 KiB
rmem: 16 KiB
hbm: 16 GiB
hbm_gbps: 819.0
hbm_channels: 1
axi:
  data_width: 1024
  addr_width: 64
  max_burst: 256
  ports: 4
