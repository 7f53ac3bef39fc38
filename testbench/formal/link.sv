// Two ends of a link. One sends packets on both channels, and the other answers with trailers.
// The CRC is left out, and the wire marks the frames that it damaged in its place.

// Loses and damages any flits, and their framing.
module bad_wire (
    input clk,
    input [65:0] in,
    output [65:0] out,
    output reg spoilt = 0,  // the frame that is arriving
    output reg open = 0     // it has begun to
);
  (* anyseq *) wire loses, misframes, damages;
  wire bad = spoilt || misframes || damages;
  wire in_valid = in[65], in_last = in[64], out_valid = in_valid && !loses;
  wire out_last = in_last ^ misframes;
  assign out = {out_valid, out_last, in[63:1], out_last ? bad : in[0] ^ damages};
  wire stays_open = out_valid ? !out_last : open;
  always @(posedge clk)
    if (in_valid) begin
      open <= stays_open;
      spoilt <= in_last ? stays_open : bad || loses;
    end
endmodule

module link_proof (input clk, valid, channel, last, mark, input [1:0] ready);
  wire [65:0] near_tx, near_rx, far_tx, far_rx;  // valid, last and data
  wire [1:0] room, arriving;
  wire [129:0] arrivals;
  wire [3:0] events;
  wire spoilt, open, back_spoilt, back_open;
  tpu_link near (
      .clk, .rst(1'b0), .plugged(1'b1), .timeout(32'b0), .events,
      .departures_valid(valid), .departures_flit({channel, last, 63'b0, mark}),
      .departures_room(room), .arrivals_0_ready(1'b1), .arrivals_1_ready(1'b1),
      .tx_valid(near_tx[65]), .tx_last(near_tx[64]), .tx_data(near_tx[63:0]),
      .rx_valid(near_rx[65]), .rx_last(near_rx[64]), .rx_data(near_rx[63:0])
  );
  tpu_link far (
      .clk, .rst(1'b0), .plugged(1'b1), .timeout(32'b0),
      .departures_valid(1'b0), .departures_flit(66'b0),
      .arrivals_0_valid(arriving[0]), .arrivals_0_ready(ready[0]),
      .arrivals_1_valid(arriving[1]), .arrivals_1_ready(ready[1]),
      .arrivals_0_payload(arrivals[64:0]), .arrivals_1_payload(arrivals[129:65]),
      .tx_valid(far_tx[65]), .tx_last(far_tx[64]), .tx_data(far_tx[63:0]),
      .rx_valid(far_rx[65]), .rx_last(far_rx[64]), .rx_data(far_rx[63:0])
  );
  bad_wire there (clk, near_tx, far_rx, spoilt, open);
  bad_wire back (clk, far_tx, near_rx, back_spoilt, back_open);

  // The router starts a packet only with room, and ends it on its channel within two flits.
  reg begun = 0, begun_on, replayed = 0;
  always @(posedge clk) if (valid) {begun, begun_on} <= {!last, channel};
  always @(posedge clk) replayed <= replayed || events[2];
  always @* if (valid) assume (begun ? last && channel == begun_on : room[channel]);

  // Each channel delivers just what it was given, in order, and never holds more than a buffer.
  reg [7:0] sent = 0, delivered = 0;  // four bits for each channel
  reg [31:0] given;                   // the latest eight flits of each, as `last` and a bit of data
  function [1:0] flit(input [15:0] flits, input [2:0] place);
    flit = flits >> 2 * place;
  endfunction
  for (genvar c = 0; c < 2; c++) begin : promises
    wire [3:0] ins = sent[4*c+:4], outs = delivered[4*c+:4], held = ins - outs;
    wire [1:0] arrival = {arrivals[65*c+64], arrivals[65*c]};
    always @(posedge clk) begin
      if (valid && channel == c) sent[4*c+:4] <= ins + 1;
      for (int n = 0; n < 8; n++)
        if (valid && channel == c && ins[2:0] == n) given[16*c+2*n+:2] <= {last, mark};
      if (arriving[c] && ready[c]) delivered[4*c+:4] <= outs + 1;
    end
    always @* begin
      assert (held < 8);
      assert (!arriving[c] || held && arrival == flit(given[16*c+:16], outs));
      cover (arriving[c] && replayed && arrival == 1);
      cover (!room[c] && room[1-c]);
    end
  end

`ifdef LEMMAS
  `include "link_lemmas.sv"
`endif
endmodule
