# v5e with one MXU of 4x4 and only bf16, for an ECP5-85F.
base: v5e
name: ecp5-bf16
size: 4
mxus: 1
links: 0
vector_lanes: 1
port_width: 64
narrow_control: true
random: false
formats:
  int8: 0
vmem_banks: 2
axi:
  addr_width: 32
  data_width: 64
