// What the writer's registers keep to, which makes its rules inductive. All are proved.
// The proof's script joins the undriven wires to those registers.
wire [167:0] group_queue, unsent;  // FIFOs, as `fifo_contents` takes them
wire [7:0] errors;
wire [2:0] unanswered, open_bursts;
wire [44:0] taken, spare;          // the skid buffer's spans
wire [8:0] group_first, resume, next_beat;
wire [31:0] offered;
wire has_taken, has_spare, opened, started, mid_burst;

wire [127:0] groups, bursts;
fifo_contents #(32) group_contents (group_queue, groups);
fifo_contents #(32) burst_contents (unsent, bursts);
fifo_contents #(1) error_contents ({5'b0, errors}, );

// A group or a burst has its first beat in bits 20 to 12, and its last in 29 to 21.
function fits(input [31:0] group, input [1:0] bits);
  fits = group[20:12] <= group[29:21] && group[20:12] >> bits == group[29:21] >> bits;
endfunction
function is_long(input [31:0] burst);
  is_long = burst[12] != burst[21];
endfunction
wire [7:0] after_taken = has_spare ? spare[7:0] : following, after_opened = has_taken ? taken[7:0] : following;
wire ending = axi_0_wvalid && axi_0_wlast;
wire [5:0] due = lengths | (fresh && axi_0_awlen) << unfilled;

always @* begin
  assert (!has_spare || has_taken && spare[39:36] <= spare[43:40]);
  assert (!has_taken || taken[39:36] <= taken[43:40]);
  assert (!(has_spare && spare[44]) || promised && following == 8'(spare[7:0] + 1));
  assert (!(has_taken && taken[44]) || (has_spare || promised) && after_taken == 8'(taken[7:0] + 1));
  assert (!opened || (has_taken || promised) && !group_first[1] && after_opened == {group_first[8:2], 1'b1});
  assert (!started || group_queue[7] && resume == {groups[20:14], 2'b10} && groups[22]);
  assert (!axi_0_awvalid || fits(offered, 1));
  assert (!announced || axi_0_awvalid);
  assert (!fresh || unsent[2:0] > unsent[7]);
  assert (unfilled + fresh == unsent[2:0] + ending && !(lengths >> unfilled));
  assert (!mid_burst || unsent[7] && is_long(bursts[31:0]) && next_beat == bursts[29:21]);
  assert (!axi_0_wvalid ? mid_burst == beat : ending ? !mid_burst : mid_burst && !beat);
  assert (open_bursts == open + axi_0_awvalid && open_bursts + errors[2:0] <= unanswered + 0);
  assert (unanswered <= 4 && open <= 4 && unfilled <= 5);
end
for (genvar n = 0; n < 4; n++) begin : slot
  wire [31:0] burst = bursts[32*n+:32];
  always @* begin
    assert (n >= group_queue[2:0] || fits(groups[32*n+:32], 2));
    assert (n >= unsent[2:0] || fits(burst, 1) && is_long(burst) == due[n+ending]);
  end
end
