// A command queue. The semaphores that it waits on take any values, so they wrap round too.
module semaphores_proof (
    input clk, rst, entries_valid, engine_commands_ready, engine_done,
    input [51:0] entries_payload,
    input [63:0] semaphores
);
  wire entries_ready, engine_commands_valid, engine_commands_payload;
  wire [31:0] retired;
  tpu_semaphores block (
      .engine_moving(1'b0), .engine_stall(3'b0), .engine_fault(41'b0), .event_1(), .*
  );

  // The oldest entry. The proof's script joins these to the block's FIFO, which has its own proof.
  wire [51:0] head;
  wire present, leaves;
  wire waits = head[0], named = head[1], issues = head[34], command = head[51];
  wire [31:0] awaited = head[33:2], lead = semaphores[32*named+:32] - awaited;

  wire starts = engine_commands_valid && engine_commands_ready;
  reg met = 0, issued = 0;  // so far, for this entry
  reg [31:0] due_count = 0;
  always @(posedge clk) begin
    met <= !rst && present && !leaves && (met || !waits || !lead[31]);
    issued <= !rst && !leaves && (issued || starts);
    due_count <= rst ? 0 : retired + engine_done;
  end
  always @* begin
    honours_a_wait : assert (!(leaves || engine_commands_valid) || met);
    issues_once : assert (!engine_commands_valid || issues && !issued);
    issues_what_was_queued : assert (!engine_commands_valid || engine_commands_payload == command);
    drops_no_command : assert (!(leaves && issues) || issued);
    counts_each_retirement : assert (retired == due_count);
    is_held_up : cover (present && !met && !entries_ready);
    passes_a_wrapped_count : cover (starts && waits && &awaited && lead == 1);
  end
endmodule
