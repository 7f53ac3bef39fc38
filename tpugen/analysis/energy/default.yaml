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
  idle: 0.00121
  cycle: 0.00292
  multiplier_cycle: 0.0562
  float_cycle: 0.0839
  float_stage_cycle: 0
  mac_int8: 0.145
  unused_multiplier: 0.116
  mac_bf16: 0.206
  mac_fp8: 0.151
columns:
  idle: 0.214
  idle_float: 0.143
  cycle: 0.0873
  float_cycle: 0.0708
  sum: 0.0813
  float_sum: 0.228
feeders:
  idle: 0.924
  idle_byte: 0
  idle_unpacker: 0.0302
  byte: 0.00213
lanes:
  idle: 0.00229
  step: 2.12
  float_step: 0.334
pipes:
  idle: 0.458
  idle_lane: 0.238
  lane_step: 0.167
sequencer:
  idle: 2.05
  step: 0.15
crossbar:
  idle_end: 0.0302
  idle_end_byte: 0.00219
  end_byte: 0.00138
sparse:
  idle: 3.18
  idle_lane: 0.598
  byte: 0.946
interconnect:
  idle: 1.54
  idle_byte: 0.0789
dma:
  idle_engine: 4.39
  idle_adapter: 0
  idle_byte: 0.065
  byte: 0.0462
control:
  idle: 0
  idle_queue: 0.67
  idle_byte: 0.0198
  instruction: 0.539
