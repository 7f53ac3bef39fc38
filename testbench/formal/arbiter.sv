// Three sources. Bit 0 of a payload asks to keep the turn.
module arbiter_proof (input clk, rst, merged_ready, input [2:0] valid, input [5:0] payloads);
  wire [2:0] ready;
  wire [1:0] merged_payload, turn;
  wire merged_valid;
  tpu_arbiter block (.*);
  wire [2:0] taken = valid & ready;
  wire passes = merged_valid && merged_ready;
  steady #(4) merged (clk, rst, merged_valid, merged_ready, {turn, merged_payload});

  reg kept = 0;
  reg [1:0] keeper;
  always @(posedge clk) begin
    if (passes) {kept, keeper} <= {merged_payload[0], turn};
    if (rst) kept <= 0;
  end
  always @* begin
    takes_what_it_passes_on : assert (taken == (passes ? 3'b1 << turn : 3'b0));
    passes_it_unchanged : assert (!merged_valid || merged_payload == 2'(payloads >> 2 * turn));
    honours_a_hold : assert (!kept || turn == keeper);
    never_idles : assert (kept || merged_valid == |valid);
    holds_against_rivals : cover (kept && !merged_valid && |valid);
  end

  for (genvar n = 0; n < 3; n++) begin : source
    steady #(2, 1) offer (clk, rst, valid[n], ready[n], payloads[2*n+:2]);
    reg [1:0] overtaken = 0;  // by whole turns of the others
    always @(posedge clk)
      overtaken <= rst || taken[n] || !valid[n] ? 0 : overtaken + (passes && !merged_payload[0]);
    always @* begin
      assert (overtaken < 3);
      cover (overtaken == 2 && taken[n]);
    end
  end
endmodule
