module fifo_proof (input clk, rst, tail_valid, head_ready, input [1:0] tail_payload);
  wire tail_ready, head_valid;
  wire [1:0] head_payload;
  tpu_fifo block (.*);
  queue_rules #(.CAPACITY(8), .LATENCY(2)) rules (.*);
endmodule
