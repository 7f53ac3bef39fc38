# v1 with an array of 16x16, for a Zynq-7020. Its master suits an HP port: 64 bits, and 16 beats.
base: v1
name: zynq-7020
size: 16
macs_per_dsp: 2
vector_lanes: 4
port_width: 128
narrow_control: true
random: false
vmem: 256 KiB
accumulators: 64 KiB
hbm: 64 MiB  # which PYNQ can allocate in one piece
axi:
  addr_width: 32
  data_width: 64
  max_burst: 16
