# Builds the chip into a Zynq-7000, and leaves @prefix.bit and @prefix.hwh here, as PYNQ wants them.
#   vivado -mode batch -source @{prefix}_zynq.tcl [-tclargs PART [MHZ]]
# The processor's DDR and pins keep Vivado's defaults: under PYNQ, the boot loader has set them.
source [file join [file dirname [file normalize [info script]]] @{prefix}_package.tcl]
set mhz [expr {[llength $argv] > 1 ? [lindex $argv 1] : 100}]
set masters {@masters}

create_project -force @{prefix}_zynq [file join $here zynq] -part $part
set_property ip_repo_paths [list [file join $here ip]] [current_project]
update_ip_catalog
create_bd_design system

proc add_cell {kind name settings} {
  set cell [create_bd_cell -type ip -vlnv $kind $name]
  dict for {key value} $settings { set_property CONFIG.$key $value $cell }
}

proc add_bridge {name from to} {
  add_cell xilinx.com:ip:smartconnect $name {NUM_SI 1 NUM_MI 1}
  connect_bd_intf_net [get_bd_intf_pins $from] [get_bd_intf_pins $name/S00_AXI]
  connect_bd_intf_net [get_bd_intf_pins $name/M00_AXI] [get_bd_intf_pins $to]
  join_pins ps/FCLK_CLK0 $name/aclk
  join_pins reset/peripheral_aresetn $name/aresetn
}

proc join_pins {from to} { connect_bd_net [get_bd_pins $from] [get_bd_pins $to] }

set settings [list PCW_FPGA0_PERIPHERAL_FREQMHZ $mhz PCW_USE_FABRIC_INTERRUPT 1 PCW_IRQ_F2P_INTR 1]
for {set n 0} {$n < [llength $masters]} {incr n} { lappend settings PCW_USE_S_AXI_HP$n 1 }
add_cell xilinx.com:ip:processing_system7 ps $settings
apply_bd_automation -rule xilinx.com:bd_rule:processing_system7 \
  -config {make_external "FIXED_IO, DDR"} [get_bd_cells ps]
add_cell xilinx.com:ip:proc_sys_reset reset {}
add_cell tpugen:@prefix:@{prefix}_top tpu {}

foreach clock {ps/M_AXI_GP0_ACLK reset/slowest_sync_clk tpu/aclk} { join_pins ps/FCLK_CLK0 $clock }
join_pins ps/FCLK_RESET0_N reset/ext_reset_in
join_pins reset/peripheral_aresetn tpu/aresetn
join_pins tpu/irq ps/IRQ_F2P
add_bridge registers ps/M_AXI_GP0 tpu/s_axil
set n 0
foreach master $masters {
  join_pins ps/FCLK_CLK0 ps/S_AXI_HP${n}_ACLK
  add_bridge memory$n tpu/$master ps/S_AXI_HP$n
  incr n
}
assign_bd_address
validate_bd_design
save_bd_design

add_files -norecurse [list [make_wrapper -top -files [get_files system.bd]]]
set_property top system_wrapper [current_fileset]
launch_runs impl_1 -to_step write_bitstream
wait_on_run impl_1
if {[get_property STATS.WNS [get_runs impl_1]] < 0} { error "it does not reach $mhz MHz" }

set project [file join $here zynq @{prefix}_zynq]
file copy -force $project.runs/impl_1/system_wrapper.bit [file join $here @prefix.bit]
file copy -force $project.gen/sources_1/bd/system/hw_handoff/system.hwh [file join $here @prefix.hwh]
