// The AXI master behind the DMA engines, with rows of 16 bytes and beats of 8.

// Requests on a row port, as its rules allow them.
module row_user (
    input clk, rst, valid, ready,
    input [44:0] payload,
    output reg promised = 0,    // another row of the same run
    output reg [7:0] following  // its place in the page
);
  wire [7:0] row = payload[7:0];
  wire [3:0] first = payload[39:36], last = payload[43:40];
  wire more = payload[44];
  always @(posedge clk) begin
    if (valid && ready) {promised, following} <= {more, row + 1'b1};
    if (rst) promised <= 0;
  end
  always @* begin
    assume (first <= last && (!more || &last));
    assume (!promised || !first && row == following);
  end
endmodule

// An address channel. `open` counts its bursts that have yet to be answered.
module address_rules (
    input clk, rst, stop, valid, ready, answered,
    input [23:0] addr,
    input [7:0] len,
    input [2:0] size,
    input [1:0] burst,
    output reg [2:0] open = 0
);
  steady #(32) offer (clk, rst, valid, ready, {addr, len});
  reg barred = 0;
  always @(posedge clk) begin
    open <= rst ? 0 : open + (valid && ready) - answered;
    barred <= stop && (!valid || ready);
  end
  always @* begin
    assume (!answered || open);
    increments_in_whole_beats : assert (!valid || burst == 1 && size == 3 && !addr[2:0]);
    keeps_to_max_burst : assert (!valid || len < 2);
    stays_in_its_page : assert (!valid || addr[11:3] + len < 512);
    begins_none_once_stopped : assert (!(barred && valid));
    ends_a_page : cover (valid && ready && len == 1 && addr[11:3] == 510);
    has_several_open : cover (open == 3);
  end
endmodule

module axi_reader_proof (
    input clk, rst, stop, port_request_valid, port_answer_ready,
    input axi_0_arready, axi_0_rvalid, axi_0_rlast,
    input [44:0] port_request_payload
);
  wire idle, port_request_ready, axi_0_arvalid, axi_0_rready;
  wire [23:0] axi_0_araddr;
  wire [7:0] axi_0_arlen;
  wire [2:0] axi_0_arsize, open;
  wire [1:0] axi_0_arburst;
  tpu_axi_reader block (
      .base(24'h5000), .axi_0_rid(1'b0), .axi_0_rdata(64'b0), .axi_0_rresp(2'b0),
      .port_answer_valid(), .port_answer_payload(),
      .axi_0_arid(), .axi_0_arlock(), .axi_0_arcache(), .axi_0_arprot(), .*
  );
  row_user user (clk, rst, port_request_valid, port_request_ready, port_request_payload, , );
  address_rules ar (
      clk, rst, stop, axi_0_arvalid, axi_0_arready, axi_0_rvalid && axi_0_rready && axi_0_rlast,
      axi_0_araddr, axi_0_arlen, axi_0_arsize, axi_0_arburst, open
  );
  always @* idle_means_finished : assert (idle == !(open || axi_0_arvalid));
endmodule

module axi_writer_proof (
    input clk, rst, stop, port_request_valid, notify, axi_0_awready, axi_0_wready, axi_0_bvalid,
    input [44:0] span,
    input [7:0] data
);
  wire idle, port_request_ready, axi_0_awvalid, axi_0_wvalid, axi_0_wlast, axi_0_bready;
  wire [63:0] axi_0_wdata;
  wire [23:0] axi_0_awaddr;
  wire [7:0] axi_0_awlen, axi_0_wstrb;
  wire [2:0] axi_0_awsize, open;
  wire [1:0] axi_0_awburst;
  tpu_axi_writer block (
      .port_request_payload({notify, {16{data}}, span}), .base(24'h5000),
      .axi_0_bid(1'b0), .axi_0_bresp(2'b0), .port_done(), .port_error(),
      .axi_0_awid(), .axi_0_awlock(), .axi_0_awcache(), .axi_0_awprot(), .*
  );
  wire promised;
  wire [7:0] following;
  row_user user (clk, rst, port_request_valid, port_request_ready, span, promised, following);
  address_rules aw (
      clk, rst, stop, axi_0_awvalid, axi_0_awready, axi_0_bvalid,
      axi_0_awaddr, axi_0_awlen, axi_0_awsize, axi_0_awburst, open
  );
  steady #(73) w (clk, rst, axi_0_wvalid, axi_0_wready, {axi_0_wlast, axi_0_wstrb, axi_0_wdata});

  // A burst is queued when its address is first offered, and leaves with its last beat.
  reg announced = 0, beat = 0;
  reg [5:0] lengths = 0;               // a bit of AWLEN for each, oldest first
  reg [2:0] unfilled = 0, filled = 0;  // bursts that lack some data, and that lack only a response
  wire fresh = axi_0_awvalid && !announced;
  wire writes = axi_0_wvalid && axi_0_wready, fills = writes && axi_0_wlast;
  always @(posedge clk) begin
    announced <= !rst && axi_0_awvalid && !axi_0_awready;
    beat <= !rst && (writes ? !axi_0_wlast : beat);
    lengths <= rst ? 0 : (lengths | (fresh && axi_0_awlen) << unfilled) >> fills;
    unfilled <= rst ? 0 : unfilled + fresh - fills;
    filled <= rst ? 0 : filled + fills - axi_0_bvalid;
  end
  always @* begin
    assume (!axi_0_bvalid || filled);
    data_has_a_burst : assert (!axi_0_wvalid || unfilled);
    wlast_ends_the_burst : assert (!axi_0_wvalid || axi_0_wlast == (beat == lengths[0]));
    takes_every_response : assert (axi_0_bready);
    idle_means_finished : assert (idle == !(open || axi_0_awvalid));
    ends_a_long_burst : cover (fills && lengths[0] && unfilled > 1);
  end

`ifdef LEMMAS
  `include "axi_writer_lemmas.sv"
`endif
endmodule
