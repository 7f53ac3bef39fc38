# v1 with an array of 8x8, for a Zynq-7020. Its master suits an HP port: 64 bits, and 16 beats.
base: v1
name: zynq-7020
size: 8
hbm: 256 MiB
axi:
  addr_width: 32
  data_width: 64
  max_burst: 16
