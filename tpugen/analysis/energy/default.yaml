# Picojoules for each event, at about 7 nm. docs/energy.md has their meanings and sources.
# scripts/derive_energy.py wrote this from osu018_stdcells.lib, whose energies it multiplied by 0.00394.
version: 1
logic_scale: 1
byte:
  ram_8kib: 0.9375  # 7.5 for 64 bits
  ram_32kib: 1.0625  # 8.5
  ram_1mib: 1.75  # 14
  hbm: 43.75  # the middle of 250 to 450
  link: 23.3  # 1.5 to send a bit, and 1.41 to receive it
cells:
  idle: 0.00122
  cycle: 0
  multiplier_cycle: 0.0638
  float_cycle: 0
  float_stage_cycle: 0.0128
  mac_int8: 0.133
  unused_multiplier: 0.178
  mac_bf16: 0
  mac_fp8: 0.0569
columns:
  idle: 0.214
  idle_float: 0.152
  cycle: 0.0873
  float_cycle: 0.0821
  sum: 0.0813
  float_sum: 0.246
feeders:
  idle: 0.937
  idle_byte: 0
  idle_unpacker: 0.0293
  byte: 0.00167
lanes:
  idle: 0.00222
  step: 2.12
  float_step: 0.333
pipes:
  idle: 0.461
  idle_lane: 0.237
  lane_step: 0.169
sequencer:
  idle: 2.05
  step: 0.151
crossbar:
  idle_end: 0.0328
  idle_end_byte: 0.0021
  end_byte: 0.00138
sparse:
  idle: 5.59
  idle_lane: 0
  byte: 0.856
interconnect:
  idle: 1.54
  idle_byte: 0.0789
dma:
  idle_engine: 4.3
  idle_adapter: 0
  idle_byte: 0.0702
  byte: 0.0474
control:
  idle: 0
  idle_queue: 0.679
  idle_byte: 0.0182
  instruction: 0.482
