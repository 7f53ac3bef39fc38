# v1 with two MXUs of 16x16, for an Artix-7 200T.
base: v1
name: artix-200t
size: 16
mxus: 2
vmem: 512 KiB
hbm: 512 MiB
axi:
  addr_width: 32
  data_width: 128
