# v1 with an array of 8x8, for an ECP5-85F.
base: v1
name: ecp5-int8
size: 8
vector_lanes: 1
port_width: 64
narrow_control: true
random: false
counters: false
vmem: 64 KiB
vmem_banks: 2
imem: 16 KiB
smem: 4 KiB
rmem: 4 KiB
hbm: 32 MiB
axi:
  addr_width: 32
  data_width: 64
