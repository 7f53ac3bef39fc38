# The points that the coverage report sets aside, by category. The reasons are model-labelled, from
# reading the source, and none has been proved. The test fails if a pattern matches nothing, or
# covers a point that was hit.
#
# Toggles are written `MODULE SIGNAL BITS`. A field of a signal is `SIGNAL.FIELD`, with its bits
# numbered from 0. BITS is such as `3`, `0-11` or `20-`, and without it all are meant.
# Lines are written `MODULE ARM in TEXT`: that arm, as Verilator calls it, of each branch whose line has
# the text. `<here>` stands at the branch. All but BITS are regular expressions, and modules have no prefix.

constant:
  - why: Every AXI burst has id 0, whole aligned beats and the same attributes.
    points:
      - top|axi_adapter.* (\w+_)?axi_(\d_)?(a[rw](id|size|burst|lock|cache|prot)|[rb]id)(_\d)?
      - top|axi_adapter.* (\w+_)?axi_(\d_)?a[rw]addr 0-2
  - why: A burst of this chip has at most four beats.
    points:
      - top|axi_adapter.* (\w+_)?axi_(\d_)?a[rw]len 2-
  - why: The window on HBM starts and ends on a page, and is under 1 TiB. Those bits read as zero.
    points:
      - top|core|core_receiver|sparse.* (\w+[._])?limit 0-11
      - top controller_hbm_limit 40-
      - top (controller_hbm|axi_adapter\d)_base 0-11
      - axi_adapter.* (\w+_)?base 0-11
      - core|core_(load|store)1? (\w+_)?capacities[._]5 0-11
  - why: The capacity of every other memory is tied to a number.
    points:
      - core|core_(load|store)1? (\w+_)?capacities[._][0-4]
      - core_sender(_dma)? (\w+_)?capacities[._]\d
  - why: Only HBM can answer with an error.
    points:
      - cmem|core_(vmem|smem|imem|rmem) .*[._]error(_\d)?
      - (core_matrix_unit|drainer|weight_feeder|vpu).* .*[._]error(_\d)?
      - core (vmem|smem|imem|rmem|cmem|vpu|matrix_unit)_.*[._]error
  - why: The first row of cells has no sum above it, and the first SparseCore none before it.
    points:
      - mxu_array cells_north.*
      - mxu_cell_4x4 north.*|r0c\d_north
      - sparse_unit sparsecore0_upstream_(payload|valid)
  - why: The scalar unit and the vector unit only read IMEM and RMEM, which so never refuse a row.
    points:
      - core_[ir]mem word_write(_data)?|row_write_holding
      - core_[ir]mem cond_then in common_t \?|row_write_holding \?
      - core_[ir]mem else in if \(row_write_merged_ready\)
  - why: An engine's command comes from an aligned address in IMEM, which has 20 bits.
    points:
      - core_(load|store|sender|matrix_unit).*|drainer|weight_feeder.*|vpu.*|sparse_unit.* .*\.pc 0-1
      - core_(load|store|sender|matrix_unit).*|drainer|weight_feeder.*|vpu.*|sparse_unit.* .*\.pc 20-
  - why: >-
      The matrix and vector units stop a command before they ask for a row outside VMEM, which has
      2^10 on this chip. VMEM's first ten read ports are theirs.
    points:
      - core_matrix_unit.*|weight_feeder.* \w+_(request|head)_payload(\.span)?\.row 10-
      - vpu(_load\d_asks\d)? (reads_\d_request|(load\d_asks\d_)?head)_payload\.row 10-
      - core (matrix_unit_read_\w+|vpu_reads_\d|vmem_reads_\d)_request_payload\.row 10-
      - core_vmem (read\d|reads_\d)_.*[._]row 10-
  - why: A SparseCore's high lanes see only bf16, and take no roots.
    points:
      - sparse_high_lane.* .*\.root
      - sparse_high_lane.* .*operands(\.\d)?\.x 0-15
      - sparsecore_tile_simd high_lanes_results\.\d\.root
      - sparsecore_tile_simd high_lanes_operands\.\d\.x 0-15
  - why: No instruction is behind the boot's requests, or the receiver's faults.
    points:
      - core_boot|core_receiver .*\.pc
      - core (boot|receiver)_.*\.pc
  - why: These adders only ever add floats, and have `is_integer` tied low.
    points:
      - mxu_cell_fp8_pair|sparse_\w+_adder|vpu_lane_alu0_fp32 cond_then in _integer \? [\w{]*(\[)?<here>
  - why: Only the matmul and drain queues have entries that both wait and issue.
    points:
      - core_dispatcher_(load|store|weights|vector|signal|sparse|send)_queue cond_then in payload_issues \? <here>
  - why: A packet for this chip is always given channel 0.
    points:
      - ici_router if in if \(ejecting\d_chosen == 1'b1\)
      - ici_router else in if \(ejecting\d_chosen == 1'b0\)

counters:
  - why: It gains at most 1 in a cycle from its start, and no run has 2^20 cycles.
    points:
      - controller cycles|(flits|errors|replays)_d1|link\d_(flits|errors|replays) 20-
      - controller tile\d?_(lookups|fetches|busy)(_d1)? 20-
      - controller core\d_(instructions|[a-z]+_(busy|waiting|stalled)) 20-
      - core_dispatcher_\w+_queue retired 20-
      - core_dispatcher \w+_(retired|issued|ticket)|last_(matmul|drain)\d|signalled 20-
      - core|core_scalar (\w+_)?(ticket|signalled) 20-
      - top|core|core_dispatcher|core_receiver (\w+_)?(signals(_d1)?|inboxes)[._]\d 20-
      - core_\w+_walker pass\d|(source|destination)_following 20-
  - why: It gains at most 64 in a cycle from its start, and no run has 2^20 cycles.
    points:
      - controller core\d_(\w+_bytes|macs_\w+)|sparse_(read|write)_bytes 26-
