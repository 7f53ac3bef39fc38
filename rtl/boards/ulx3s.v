// The top of the ULX3S. The first LED shows that the chip is out of reset, and the second its irq.
module ulx3s (
    input clk_25mhz,
    input ftdi_txd,
    output ftdi_rxd,
    output [1:0] led
);
  wire clk, locked;

  // 50 MHz: twice the input, from an oscillator at 600 MHz.
  (* ICP_CURRENT = "12", LPF_RESISTOR = "8", MFG_ENABLE_FILTEROPAMP = "1", MFG_GMCREF_SEL = "2" *)
  EHXPLLL #(
      .CLKI_DIV(1),
      .CLKFB_DIV(2),
      .CLKOP_DIV(12),
      .CLKOP_CPHASE(5),
      .CLKOP_ENABLE("ENABLED"),
      .FEEDBK_PATH("CLKOP")
  ) pll (
      .CLKI(clk_25mhz),
      .CLKFB(clk),
      .RST(1'b0),
      .STDBY(1'b0),
      .CLKOP(clk),
      .LOCK(locked)
  );

  reg [3:0] awake = 0;
  always @(posedge clk) awake <= {awake[2:0], locked};
  assign led[0] = awake[3];

  BOARD chip (
      .clk(clk),
      .rst(!awake[3]),
      .rx(ftdi_txd),
      .tx(ftdi_rxd),
      .irq(led[1])
  );
endmodule
