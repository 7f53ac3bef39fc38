# Gates and bits of RAM for each thing that area.py counts. scripts/derive_area.py wrote it.
arrays:
  column: [1620.09, 38.70]
  float_column: [2620.15, 408.09]
  cell: [6.11, 42.33]
feeders:
  port: [7355.62, 1405.26]
  byte: [0.00, 2.27]
  unpacker: [2820.10, 8.08]
vector unit:
  unit: [24788.81, 8515.41]
  lane: [2701.18, 901.87]
  crossing: [0.00, 0.00]
VMEM:
  crossing_bit: [2.03, 0.00]
  crossing: [106.49, 10.45]
  port_byte: [0.00, 40.22]
DMA:
  engine: [23558.53, 16427.44]
  byte: [563.84, 24.85]
adapters and CMEM:
  adapter: [4088.20, 2169.11]
  byte: [152.66, 1310.39]
links:
  end: [0.00, 3440.00]
  end_byte: [706.06, 0.00]
  link: [8485.00, 3248.00]
  link_byte: [678.50, 10244.00]
SparseCores:
  core: [43175.33, 42736.00]
  lane: [31201.17, 20060.00]
control:
  unit: [0.00, 0.00]
  queue: [8237.49, 6237.62]
  byte: [166.35, 2.00]
