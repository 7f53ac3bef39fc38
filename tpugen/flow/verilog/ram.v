// The only RAM in the design. Replace this module to use vendor or ASIC memories.
//
// One write port, with an enable per lane, and one read port, on one clock. Read data appears a
// cycle after read_enable and holds until the next read. There are no initial contents. A lane that
// is read while it is written is undefined; the word's other lanes must read correctly.
module PREFIX_ram #(
    parameter WIDTH = 8,
    parameter LANES = 1,
    parameter DEPTH = 2,
    parameter ADDRESS_BITS = 1
) (
    input clk,
    // write_enable: A bit for each lane of write_data that goes to the word at write_address.
    input [LANES-1:0] write_enable,
    input [ADDRESS_BITS-1:0] write_address,
    input [WIDTH-1:0] write_data,
    // read_enable: Reads the word at read_address into read_data.
    input read_enable,
    input [ADDRESS_BITS-1:0] read_address,
    output reg [WIDTH-1:0] read_data
);
  localparam LANE = WIDTH / LANES;

  (* no_rw_check *) reg [WIDTH-1:0] words[0:DEPTH-1];
  integer i;

  always @(posedge clk) begin
    if (read_enable) read_data <= words[read_address];
    if (|write_enable)
      for (i = 0; i < LANES; i = i + 1)
        if (write_enable[i]) words[write_address][i*LANE+:LANE] <= write_data[i*LANE+:LANE];
`ifndef SYNTHESIS
    // Simulation makes a collision visible, so that nothing comes to rely on its outcome.
    if (read_enable && |write_enable && read_address == write_address)
      for (i = 0; i < LANES; i = i + 1)
        if (write_enable[i]) read_data[i*LANE+:LANE] <= {LANE{1'bx}};
`endif
  end
endmodule
