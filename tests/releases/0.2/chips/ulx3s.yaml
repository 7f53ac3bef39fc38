# v1 with an array of 4x4 for `tpugen board`, which leaves room for block RAM as HBM.
base: v1
name: ulx3s
size: 4
vector_lanes: 1
port_width: 32
narrow_control: true
vmem: 32 KiB
vmem_banks: 2
imem: 16 KiB
hbm: 128 KiB
axi:
  addr_width: 24
  data_width: 32
