// The state of a grid of cells, its clock edge, and the ports along its edges.
#pragma once

#include <vector>

#include "crew.h"
#include "lanes.h"

// A cell reads the old state of the cells above it and to its left. So an edge runs in place, from
// the bottom right. Threads take bands of rows, each under a copy of what the row above passes down.
// Only the last row's outputs are due at once; the others are finished when they are next touched.
template <typename Cell>
class Grid {
 public:
  ~Grid() { finish(); }

  void step() {
    for (int band = 1; band < bands_; ++band) Cell::pass_down(above(band), rows_[&above(band) - &rows_[1]]);
    step(&rows_.back(), 1);
    if (crew_) return crew_->start(job_, bands_);
    step_band(0);
  }

  void finish() {
    if (crew_) crew_->finish(job_);
  }

  // A port has an element of kWidth bits for each row or column, and a plane for each word of one.
  template <int kWidth, typename... Planes>
  void feed_across(const uint32_t* port, Planes... planes) {
    each_row([&](int index, Row& row) { unpack<kWidth>(port, index, (row.*planes)[-1]...); });
  }

  template <int kWidth, typename... Planes>
  void feed_down(const uint32_t* port, Planes... planes) {
    for (int index = 0; index < kColumns; ++index) unpack<kWidth>(port, index, (rows_[0].*planes)[index]...);
  }

  template <int kWidth, typename... Planes>
  void read_across(uint32_t* port, Planes... planes) {
    finish();
    each_row([&](int index, Row& row) { pack<kWidth>(port, index, (row.*planes)[kColumns - 1]...); });
  }

  template <int kWidth, typename... Planes>
  void read_down(uint32_t* port, Planes... planes) {
    for (int index = 0; index < kColumns; ++index) pack<kWidth>(port, index, (rows_.back().*planes)[index]...);
  }

  typename Cell::Shared shared;

 private:
  using Row = typename Cell::Row;
  static constexpr int kRows = Cell::kRows, kColumns = Cell::kColumns;
  static constexpr int kCellsWorthAThread = 8192, kBandsOfAThread = 4;

  int first_row(int band) const { return band * kRows / bands_; }
  Row& above(int band) { return rows_[first_row(band) + band]; }

  void step_band(int band) {
    const int rows = first_row(band + 1) - first_row(band) - (band == bands_ - 1);
    step(&above(band) + rows, rows);
  }

  __attribute__((noinline)) void step(Row* row, int rows) {
    const typename Cell::Shared same = shared;
    for (; rows; --rows, --row)
      for (int column = (kColumns - 1) / kLanes * kLanes; column >= 0; column -= kLanes)
        Cell::step(row[0], row[-1], same, column);
  }

  template <typename Visit>
  void each_row(Visit visit) {
    for (int band = 0; band < bands_; ++band)
      for (int index = first_row(band), end = first_row(band + 1); index < end; ++index)
        visit(index, rows_[index + band + 1]);
  }

  template <int kWidth, typename... Words>
  static INLINE void unpack(const uint32_t* port, unsigned index, Words&... words) {
    unsigned at = index * kWidth, left = kWidth;
    auto take = [&] {
      const unsigned bits = std::min(left, 32u), skipped = at % 32;
      const uint64_t pair = port[at / 32] | uint64_t{port[(at + bits - 1) / 32]} << 32;
      return at += bits, left -= bits, uint32_t(pair >> skipped);
    };
    ((words = take()), ...);
  }

  // Elements must come in order, as each keeps the bits below it and clears those above.
  template <int kWidth, typename... Words>
  static INLINE void pack(uint32_t* port, unsigned index, Words... words) {
    unsigned at = index * kWidth, left = kWidth;
    auto put = [&](uint32_t word) {
      const unsigned bits = std::min(left, 32u), skipped = at % 32;
      const uint64_t pair = (word & ~uint64_t{0} >> (64 - bits)) << skipped;
      port[at / 32] = (skipped ? port[at / 32] : 0) | uint32_t(pair);
      if (skipped + bits > 32) port[at / 32 + 1] = pair >> 32;
      at += bits, left -= bits;
    };
    (put(words), ...);
  }

  const int threads_ = std::clamp(std::min(kRows, kRows * kColumns / kCellsWorthAThread), 1, Crew::threads());
  const int bands_ = threads_ > 1 ? std::min(kRows, threads_ * kBandsOfAThread) : 1;
  std::vector<Row> rows_ = std::vector<Row>(kRows + bands_);
  Crew::Job job_{[this](int band) { step_band(band); }};
  const std::shared_ptr<Crew> crew_ = threads_ > 1 ? Crew::of_this_thread(threads_ - 1) : nullptr;
};
