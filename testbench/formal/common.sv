// Checkers that the proofs share. Registers start as a reset leaves them, and resets may recur.

// An offer stays as it is until it is taken: assumed of a block's users, and asserted of the block.
module steady #(parameter WIDTH = 1, ASSUMED = 0) (
    input clk, rst, valid, ready,
    input [WIDTH-1:0] payload
);
  reg waiting = 0;
  reg [WIDTH-1:0] offered;
  always @(posedge clk) {waiting, offered} <= {valid && !ready && !rst, payload};
  always @*
    if (waiting) begin
      if (ASSUMED) assume (valid && payload == offered);
      else assert (valid && payload == offered);
    end
endmodule

// Follows one item, which the solver picks, through a queue. So what holds for it holds for all.
module follower #(parameter WIDTH = 1, BITS = 5) (
    input clk, rst, enters, leaves,
    input [WIDTH-1:0] entering,
    output reg [BITS-1:0] held = 0,  // items in the queue
    output reg following = 0,
    output due,  // the item is the oldest
    output reg [WIDTH-1:0] item
);
  (* anyseq *) wire pick;
  reg [BITS-1:0] ahead;
  assign due = following && ahead == 0;
  always @(posedge clk) begin
    held <= rst ? 0 : held + enters - leaves;
    if (following) ahead <= ahead - leaves;
    else {ahead, item} <= {held - leaves, entering};
    following <= !rst && (following ? !(due && leaves) : enters && pick);
  end
endmodule

// A queue of CAPACITY loses, adds and reorders nothing, and offers an item within LATENCY cycles.
module queue_rules #(parameter WIDTH = 2, CAPACITY = 2, LATENCY = 1) (
    input clk, rst, tail_valid, tail_ready, head_valid, head_ready,
    input [WIDTH-1:0] tail_payload, head_payload
);
  localparam BITS = $clog2(CAPACITY + 1);
  wire enters = tail_valid && tail_ready, leaves = head_valid && head_ready;
  wire [BITS-1:0] held;
  wire [WIDTH-1:0] item;
  wire due;
  follower #(WIDTH, BITS) follow (.entering(tail_payload), .following(), .*);
  steady #(WIDTH) head (clk, rst, head_valid, head_ready, head_payload);

  reg [1:0] silent = 0;
  reg was_full = 0;
  always @(posedge clk) silent <= held && !head_valid && !rst ? silent + 1 : 0;
  always @(posedge clk) was_full <= !rst && (was_full || held == CAPACITY);
  always @* begin
    takes_until_full : assert (tail_ready == (held < CAPACITY));
    invents_nothing : assert (!head_valid || held);
    keeps_order : assert (!(due && head_valid) || head_payload == item);
    is_prompt : assert (silent < LATENCY);
    fills_and_empties : cover (was_full && due && leaves && held == 1 && &item);
    moves_both_ways : cover (enters && leaves);
  end
endmodule

// The items in a FIFO of four, oldest first, from its RAM, head, pointers and level.
module fifo_contents #(parameter WIDTH = 1) (input [5*WIDTH+7:0] state, output [4*WIDTH-1:0] items);
  wire [4*WIDTH-1:0] words;
  wire [WIDTH-1:0] head;
  wire head_valid;
  wire [1:0] read_at, write_at, stored = write_at - read_at;
  wire [2:0] level;
  assign {words, head, head_valid, read_at, write_at, level} = state;
  wire [4*WIDTH-1:0] in_ram = {words, words} >> WIDTH * read_at;
  assign items = head_valid ? {in_ram, head} : in_ram;
  always @* assert (level == stored + head_valid);
endmodule
