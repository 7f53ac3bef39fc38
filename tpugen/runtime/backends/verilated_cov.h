// Takes the place of Verilator's header in a build with coverage, and extends it.
//
// Verilator counts the lines, but its own register of the counters takes seconds and most of a
// gigabyte for each chip, so they go into a plain list. Toggles are found by comparing all signals
// with their values a cycle ago. Verilator's toggle counters would triple the code to compile, and in
// 5.052 they credit a change of bit n of a wide signal to bits n + 32, n + 64 and so on as well.
#include_next "verilated_cov.h"

#ifndef TPUGEN_COVERAGE_H
#define TPUGEN_COVERAGE_H

#include <cstdio>
#include <cstring>
#include <map>
#include <vector>

#include "verilated_syms.h"

struct LineCounter {
  const uint32_t* count;
  const char *file, *what;
  int line, column;
};

// Those of the model that was constructed last.
inline std::vector<LineCounter>& new_line_counters() {
  static thread_local std::vector<LineCounter> counters;
  return counters;
}

#undef VL_COVER_INSERT
#define VL_COVER_INSERT(context, name, count, k0, file, k1, line, k2, column, k3, instance, k4, page, \
                        k5, what, ...)                                                              \
  new_line_counters().push_back({count, file, what, line, column})

class Coverage {
 public:
  // Watches the model that has just been constructed in `context`, from its present state.
  explicit Coverage(VerilatedContext& context) {
    lines_.swap(new_line_counters());
    for (const auto& scope : *context.scopeNameMap()) {
      if (!scope.second->varsp()) continue;
      for (const auto& named : *scope.second->varsp())
        if (!named.second.isParam() && !named.second.udims()) signals_.push_back({scope.first, &named.second});
    }
    for (const Signal& signal : signals_)
      for (uintptr_t at = signal.start() / kBlock; at * kBlock < signal.end(); ++at) places_[at];
    for (auto& place : places_) {
      place.second = blocks_.size();
      blocks_.push_back({reinterpret_cast<const uint8_t*>(place.first * kBlock)});
      std::memcpy(blocks_.back().before, blocks_.back().source, kBlock);
    }
  }

  void sample() {
    for (Block& block : blocks_) {
      if (!std::memcmp(block.source, block.before, kBlock)) continue;
      uint64_t now[kWords];
      std::memcpy(now, block.source, kBlock);
      for (int word = 0; word < kWords; ++word) {
        block.changes[0][word] |= now[word] & ~block.before[word];
        block.changes[1][word] |= ~now[word] & block.before[word];
        block.before[word] = now[word];
      }
    }
  }

  // Writes a byte for each line counter, which is 1 if it was hit. Then for each signal come the
  // bits that rose and the bits that fell, both in whole bytes. Unless it exists already,
  // `path`.index gets a line of text for each counter and each signal, in the same order.
  void write(const std::string& path) const {
    std::vector<uint8_t> bytes;
    for (const LineCounter& line : lines_) bytes.push_back(*line.count != 0);
    for (const Signal& signal : signals_)
      for (const int fell : {0, 1})
        for (uintptr_t at = signal.start(); at < signal.end(); ++at)
          bytes.push_back(reinterpret_cast<const uint8_t*>(blocks_[places_.at(at / kBlock)].changes[fell])[at % kBlock]);
    if (FILE* file = std::fopen(path.c_str(), "wb")) {
      std::fwrite(bytes.data(), 1, bytes.size(), file);
      std::fclose(file);
    }
    if (FILE* file = std::fopen((path + ".index").c_str(), "wx")) {
      for (const LineCounter& x : lines_) std::fprintf(file, "line %s %d %d %s\n", x.file, x.line, x.column, x.what);
      for (const Signal& x : signals_) std::fprintf(file, "signal %s %s %u\n", x.scope, x.var->name(), x.var->entBits());
      std::fclose(file);
    }
  }

 private:
  // A model is aligned to cache lines, so a block that holds part of a signal lies within it.
  static constexpr int kBlock = VL_CACHE_LINE_BYTES, kWords = kBlock / 8;

  struct Signal {
    const char* scope;
    const VerilatedVar* var;
    uintptr_t start() const { return reinterpret_cast<uintptr_t>(var->datap()); }
    uintptr_t end() const { return start() + (var->entBits() + 7) / 8; }
  };

  struct Block {
    const uint8_t* source;
    uint64_t before[kWords], changes[2][kWords];  // rises, then falls
  };

  std::vector<LineCounter> lines_;
  std::vector<Signal> signals_;
  std::vector<Block> blocks_;
  std::map<uintptr_t, size_t> places_;  // each block's index, by its address over kBlock
};

#endif
