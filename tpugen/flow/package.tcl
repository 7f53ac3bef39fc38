# Packages the Verilog beside this file as the IP tpugen:@prefix:@{prefix}_top, in the folder ip.
#   vivado -mode batch -source @{prefix}_package.tcl [-tclargs PART]
set here [file dirname [file normalize [info script]]]
set part [expr {[llength $argv] ? [lindex $argv 0] : "xc7z020clg400-1"}]

create_project -force @{prefix}_package [file join $here packaging] -part $part
set listing [open [file join $here files.f]]
foreach name [read $listing] {
  add_files -norecurse [list [file join $here $name]]
}
close $listing
set_property top @{prefix}_top [current_fileset]
update_compile_order -fileset sources_1

# The interfaces come from the attributes on the top's ports.
ipx::package_project -root_dir [file join $here ip] -import_files -force \
  -vendor tpugen -library @prefix -taxonomy /UserIP
set core [ipx::current_core]
set_property display_name "tpugen TPU" $core
ipx::create_xgui_files $core
ipx::update_checksums $core
ipx::check_integrity $core
ipx::save_core $core
close_project
