# v1 with an array of 32x32, for an Artix-7 200T.
base: v1
name: artix-200t
size: 32
macs_per_dsp: 2
vector_lanes: 16
port_width: 512
narrow_control: true
vmem: 512 KiB
accumulators: 128 KiB
hbm: 512 MiB
axi:
  addr_width: 32
  data_width: 256
