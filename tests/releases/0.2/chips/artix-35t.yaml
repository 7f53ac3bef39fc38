# v1 with an array of 8x8, for an Artix-7 35T.
base: v1
name: artix-35t
size: 8
macs_per_dsp: 2
vector_lanes: 2
port_width: 64
narrow_control: true
random: false
vmem: 64 KiB
vmem_banks: 2
accumulators: 32 KiB
imem: 16 KiB
smem: 4 KiB
rmem: 4 KiB
hbm: 256 MiB
axi:
  addr_width: 32
  data_width: 64
