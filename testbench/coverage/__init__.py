"""What the tests reach: lines and toggles of the Verilog, and the cases of a plan."""
