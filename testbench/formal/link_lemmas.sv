// What the two ends' registers keep to, which makes the link's promises inductive. All are proved.
// The proof's script joins the undriven wires to those registers.
wire [3:0] written, acknowledged, position, fetched;  // near: counts of flits
wire attempt, asked, has_head, mid_packet, closing, sending_on;
wire [2:0] head;       // channel, last and data
wire [23:0] replay;    // eight of the same
wire [7:0] spent, credited;
wire [12:0] feedback;  // far
wire [3:0] reached;
wire [7:0] kept, write_at;
wire [31:0] buffers;
wire holding, held_bit;
wire [16:0] near_hears, far_hears;  // whether there is a sound trailer, and its fields
wire [3:0] near_reached;
wire [22:0] far_sends;  // all that counts flits in the other direction

wire [3:0] accepted = feedback[3:0];
wire wanted = feedback[4];
function [3:0] past_ack(input [3:0] count);
  past_ack = count - acknowledged;
endfunction
function [2:0] stored(input [2:0] place);
  stored = replay >> 3 * place;
endfunction
function starts_packet(input [3:0] count);
  starts_packet = count == acknowledged || stored(count - 1) >> 1 & 1;
endfunction

// A flit takes two cycles to reach the wire, and two more to be checked.
reg [3:0] was_mid_packet = 0;
reg [1:0] was_framing = 0, was_spoilt = 0, was_open = 0, was_back_open = 0;
reg [15:0] positions = 0;
reg [3:0] attempts = 0;
reg [51:0] answers = 0;
always @(posedge clk) begin
  was_mid_packet <= {was_mid_packet, mid_packet};
  was_framing <= {was_framing, mid_packet || closing};
  {was_spoilt, was_open} <= {was_spoilt[0], spoilt, was_open[0], open};
  was_back_open <= {was_back_open, back_open};
  positions <= {positions, position};
  attempts <= {attempts, attempt};
  answers <= {answers, feedback};
end
wire half_arrived = was_mid_packet[3] && !was_spoilt[1];
wire [2:0] newest = stored(written - 1), on_the_wire = stored(position - 1);

always @* begin
  assert (!far_sends && back_spoilt == back_open && (was_back_open[1] || !near_reached));
  assert (past_ack(accepted) <= past_ack(position) && past_ack(position) <= past_ack(fetched));
  assert (past_ack(fetched) <= past_ack(written) && past_ack(written) + begun <= 6);
  assert (fetched == 4'(position + has_head) && (!has_head || head == stored(position)));
  assert (asked == attempt || answers[43] == asked && acknowledged == accepted);
  assert (begun != starts_packet(written) && (!begun || begun_on == newest[2]));
  assert (starts_packet(accepted) && mid_packet != starts_packet(position));
  assert (!mid_packet || sending_on == on_the_wire[2]);
  assert (!far_hears[16] || far_hears[4:0] == {attempts[3], positions[15:12]});
  assert (!near_hears[16] || near_hears[10:6] == answers[43:39]);
  assert (!near_hears[16] || near_hears[14:11] == (near_hears[15] ? answers[51:48] : answers[47:44]));
  assert (spoilt || open == was_framing[1]);
  assert (was_open[1] || !holding && reached == accepted && write_at == kept);
  assert (!half_arrived || holding && reached == 4'(accepted + 1) && write_at == kept);
  assert (!half_arrived || held_bit == (stored(positions[15:12] - 1) & 1));
end

// What is on its way in either direction lies between what the two ends know, in order.
for (genvar n = 0; n < 4; n++) begin : in_flight
  wire [12:0] older = answers[13*n+:13], newer = {answers, feedback} >> 13 * n;
  wire [3:0] was_at = positions[4*n+:4], then_at = {positions, position} >> 4 * n;
  wire current = attempts[n] == attempt, then_current = ({attempts, attempt} >> n & 1) == attempt;
  always @* begin
    assert (past_ack(older[3:0]) <= past_ack(newer[3:0]) && starts_packet(older[3:0]));
    assert (older[4] == attempt || newer[4] == older[4] && older[3:0] == accepted);
    assert (4'(older[8:5] - credited[3:0]) <= 4'(newer[8:5] - credited[3:0]));
    assert (4'(older[12:9] - credited[7:4]) <= 4'(newer[12:9] - credited[7:4]));
    assert (current ? then_current : wanted == attempt && acknowledged == accepted);
    assert (past_ack(accepted) <= past_ack(was_at) && past_ack(was_at) <= past_ack(written));
    assert (!current || past_ack(was_at) <= past_ack(then_at));
  end
end

for (genvar c = 0; c < 2; c++) begin : lemmas
  wire [15:0] flits = given[16*c+:16];
  wire [3:0] base = credited[4*c+:4], read_at = feedback[5+4*c+:4], end_at = kept[4*c+:4];
  wire [3:0] buffered = end_at - read_at, filled = write_at[4*c+:4] - read_at;
  wire [3:0] owed = spent[4*c+:4] - base;
  wire [4:0] unpaid = {1'b0, read_at - base};
  always @* begin
    assert (spent[4*c+:4] == sent[4*c+:4] && owed + (begun && begun_on == c) <= 6);
    assert (unpaid + buffered <= owed && buffered <= filled && filled <= 8);
    assert (delivered[4*c+:4] == 4'(read_at - arriving[c]));
  end
  for (genvar n = 0; n < 8; n++) begin : slot
    wire [2:0] depth = n - read_at;
    always @* assert (depth >= buffered || buffers[16*c+2*n+:2] == flits[2*n+:2]);
  end
end

// The replay buffer carries on where the far buffers end. `tallies` has `sent` as each flit came.
reg [63:0] tallies;
always @* assert (kept == (accepted == written ? sent : 8'(tallies >> 8 * accepted[2:0])));
for (genvar n = 0; n < 8; n++) begin : slot
  localparam NEXT = (n + 1) % 8;
  wire [2:0] depth = n - acknowledged, here = replay[3*n+:3], next = replay[3*NEXT+:3];
  wire is_newest = written[2:0] == NEXT;
  wire [7:0] tally = tallies[8*n+:8], after = is_newest ? sent : tallies[8*NEXT+:8];
  wire [3:0] first = tally[3:0] + !here[2], second = tally[7:4] + here[2];
  wire [1:0] due = here[2] ? flit(given[31:16], tally[7:4]) : flit(given[15:0], tally[3:0]);
  always @(posedge clk) if (valid && written[2:0] == n) tallies[8*n+:8] <= sent;
  always @*
    if (depth < past_ack(written)) begin
      assert (is_newest || here[1] || next[2:1] == {here[2], 1'b1});
      assert (after == {second, first} && here[1:0] == due);
    end
end
