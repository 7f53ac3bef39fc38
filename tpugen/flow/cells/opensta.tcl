# Times design.v on cells.lib, and then finds its power at the fastest clock that it meets.
# opensta.py sets slow_period, driver, load and activity before this.
read_liberty cells.lib
read_verilog design.v
link_design design

proc constrain {period} {
  create_clock -name clock -period $period [get_ports clock]
  set_input_delay 0 -clock clock [get_ports i*]
  set_output_delay 0 -clock clock [all_outputs]
}

constrain $slow_period
set_driving_cell -lib_cell $driver [get_ports i*]
set_load $load [all_outputs]

# A clock gate's latch opens in mid-cycle, so its slack would not tell the period.
set ends [concat [all_registers -edge_triggered -data_pins] [all_outputs]]
set worst [lindex [find_timing_paths -to $ends -sort_by_slack] 0]
set period [expr {$slow_period - [get_property $worst slack]}]
puts "shortest period $period"

constrain $period
report_checks -to $ends -digits 4
set_power_activity -global -activity $activity
report_power -digits 6
