module skid_buffer_proof (input clk, rst, tail_valid, head_ready, input [1:0] tail_payload);
  wire tail_ready, head_valid;
  wire [1:0] head_payload;
  tpu_skid_buffer block (.*);
  queue_rules #(.CAPACITY(2), .LATENCY(1)) rules (.*);
endmodule
