// The only clock gate in the design. Replace this module to use your library's integrated one.
//
// A pulse of clk passes if enable was high just before its rising edge. The latch holds enable for
// as long as clk is high, so that no pulse is cut short.
module PREFIX_clock_gate (
    input clk,
    // enable: Lets the next pulse through.
    input enable,
    output gated_clk
);
  reg passes;

  /* verilator lint_off LATCH */
  always @* if (!clk) passes = enable;
  /* verilator lint_on LATCH */

  assign gated_clk = clk & passes;
endmodule
