# Gates and bits of RAM for each thing that area.py counts. scripts/derive_area.py wrote it.
arrays:
  column: [1635.86, 8.32]
  float_column: [2619.57, 418.32]
  cell: [3.13, 46.16]
feeders:
  port: [7215.47, 1105.71]
  byte: [4.52, 12.53]
  unpacker: [2828.66, 18.43]
vector unit:
  unit: [25232.42, 9184.69]
  lane: [2610.86, 754.73]
  crossing: [0.00, 0.00]
VMEM:
  crossing_bit: [2.01, 0.00]
  crossing: [109.94, 0.00]
  port_byte: [0.00, 41.74]
DMA:
  engine: [23823.02, 16662.32]
  byte: [551.70, 15.72]
adapters and CMEM:
  adapter: [3984.01, 2162.51]
  byte: [157.61, 1310.74]
links:
  end: [0.00, 3472.74]
  end_byte: [704.70, 0.00]
  link: [8493.36, 3257.40]
  link_byte: [678.36, 10242.14]
SparseCores:
  core: [43175.33, 42736.00]
  lane: [31201.17, 20060.00]
control:
  unit: [0.00, 0.00]
  queue: [8138.78, 6083.22]
  byte: [194.05, 43.77]
