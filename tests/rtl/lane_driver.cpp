// Streams records of (ops, a, b, c) from stdin through one vector lane, and its results to stdout.
#include <cstdint>
#include <cstdio>

#include "Vtop.h"

int main() {
  Vtop lane;
  lane.enable = 1;
  uint32_t record[4], late_a = 0, late_b = 0;
  while (std::fread(record, sizeof record, 1, stdin)) {
    const uint32_t operands[] = {late_a, late_b, record[1], record[2], record[3]};
    for (int word = 0; word < 5; ++word) lane.operands[word] = operands[word];
    lane.ops = record[0];
    late_a = record[1], late_b = record[2];
    for (const int level : {0, 1}) lane.clk = level, lane.eval();
    std::fwrite(&lane.results, sizeof lane.results, 1, stdout);
  }
}
