// The simulated HBM: sparse storage, and an AXI4 slave for each of the chip's masters.
// axi_memory.py draws the same random numbers in the same order, so use no std:: distribution here.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <random>
#include <stdexcept>
#include <unordered_map>

constexpr uint64_t kPageBytes = 4096;

// Mirrored in verilator.py.
struct HbmSettings {
  uint64_t base, capacity, latency, jitter, seed;
  double stall, cycles_per_byte;
};

// Pages appear, full of garbage, when they are first touched.
class Hbm {
 public:
  explicit Hbm(const HbmSettings& settings) : settings(settings), random_(settings.seed) {}

  uint8_t* at(uint64_t offset) {
    auto& page = pages_[offset / kPageBytes];
    if (!page) {
      page = std::make_unique<Page>();
      std::mt19937_64 garbage(settings.seed ^ offset / kPageBytes);
      for (auto& word : *page) word = garbage();
    }
    return reinterpret_cast<uint8_t*>(page->data()) + offset % kPageBytes;
  }

  // Calls visit(bytes, position in the range, count) for each page's part of a range.
  template <typename Visit>
  void each_page(uint64_t offset, uint64_t count, Visit visit) {
    for (uint64_t done = 0, part; done < count; done += part) {
      part = std::min(count - done, kPageBytes - (offset + done) % kPageBytes);
      visit(at(offset + done), done, part);
    }
  }

  bool holds(uint64_t address) const { return address - settings.base < settings.capacity; }
  bool stalls() { return settings.stall > 0 && (random_() >> 11) * 0x1p-53 < settings.stall; }

  // The cycle in which a burst that arrives now is answered, after its turn on the shared channel.
  uint64_t due(uint64_t now, uint64_t bytes) {
    channel_free_ = std::max<double>(channel_free_, now) + bytes * settings.cycles_per_byte;
    const uint64_t jitter = settings.jitter ? random_() % (settings.jitter + 1) : 0;
    return static_cast<uint64_t>(std::ceil(channel_free_)) + settings.latency + jitter;
  }

  const HbmSettings settings;

 private:
  using Page = std::array<uint64_t, kPageBytes / 8>;
  std::unordered_map<uint64_t, std::unique_ptr<Page>> pages_;
  double channel_free_ = 0;
  std::mt19937_64 random_;
};

// One master's pins. Verilator stores every signal little-endian, in as many words as it needs.
template <typename Address>
struct AxiPins {
  Address &araddr, &awaddr;
  uint8_t &arlen, &arvalid, &arready, &awlen, &awvalid, &awready;
  uint8_t &wlast, &wvalid, &wready, &bresp, &bvalid, &bready, &rresp, &rlast, &rvalid, &rready;
  void *wdata, *wstrb, *rdata;
};

// Watches one channel, on which an offer must stay as it is until it is taken.
template <typename Payload>
class Offer {
 public:
  template <typename Sample>
  void watch(bool valid, bool ready, Sample sample) {
    if (waiting_ && !(valid && sample() == payload_))
      throw std::runtime_error("the chip changed or withdrew an offer on an AXI channel");
    if ((waiting_ = valid && !ready)) payload_ = sample();
  }

 private:
  bool waiting_ = false;
  Payload payload_{};
};

// Answers in order. A write lands only with its response, the latest that AXI allows.
template <typename Address, unsigned kBeatBytes>
class AxiSlave {
 public:
  AxiSlave(Hbm& hbm, const AxiPins<Address>& pins) : hbm_(hbm), pins_(pins) {}

  void reset() {
    reads_ = unfilled_ = writes_ = {}, beats_ = {}, unclaimed_beats_ = 0;
    ar_ = aw_ = {}, w_ = {};
    pins_.rvalid = pins_.bvalid = 0;
  }

  // Sets the pins for the coming clock edge, and acts on the handshakes that it will complete. The
  // chip's outputs come from registers, so they are already final.
  void cycle(uint64_t now) {
    answer_reads(now);
    answer_writes(now);
    if ((pins_.arready = !hbm_.stalls()) && pins_.arvalid)
      reads_.push_back(scheduled(burst(pins_.araddr, pins_.arlen), now));
    if ((pins_.awready = !hbm_.stalls()) && pins_.awvalid)
      unfilled_.push_back(burst(pins_.awaddr, pins_.awlen));
    if ((pins_.wready = !hbm_.stalls()) && pins_.wvalid) {
      beats_.push_back(offered_beat());
      ++unclaimed_beats_;
    }
    ar_.watch(pins_.arvalid, pins_.arready, [&] { return Request{pins_.araddr, pins_.arlen}; });
    aw_.watch(pins_.awvalid, pins_.awready, [&] { return Request{pins_.awaddr, pins_.awlen}; });
    w_.watch(pins_.wvalid, pins_.wready, [&] { return offered_beat(); });
    if (!unfilled_.empty() && unclaimed_beats_ >= unfilled_.front().beats) {
      unclaimed_beats_ -= unfilled_.front().beats;
      writes_.push_back(scheduled(unfilled_.front(), now));
      unfilled_.pop_front();
    }
  }

 private:
  static constexpr uint8_t kDecodeError = 3;
  struct Burst {
    uint64_t address, beats, due;
  };
  struct Beat {
    uint8_t data[kBeatBytes], lanes[(kBeatBytes + 7) / 8], last;
    bool operator==(const Beat& other) const { return !std::memcmp(this, &other, sizeof other); }
  };
  using Request = std::pair<Address, uint8_t>;

  Beat offered_beat() const {
    Beat beat;
    std::memcpy(beat.data, pins_.wdata, sizeof beat.data);
    std::memcpy(beat.lanes, pins_.wstrb, sizeof beat.lanes);
    beat.last = pins_.wlast;
    return beat;
  }

  static Burst burst(uint64_t address, uint8_t length) {
    if (address % kBeatBytes || address % kPageBytes + (length + 1) * kBeatBytes > kPageBytes)
      throw std::runtime_error("an AXI burst is misaligned or crosses 4 KiB");
    return {address, length + 1u, 0};
  }

  Burst scheduled(Burst burst, uint64_t now) {
    burst.due = hbm_.due(now, burst.beats * kBeatBytes);
    return burst;
  }

  void answer_reads(uint64_t now) {
    if (read_taken_) pins_.rvalid = 0;
    if (!pins_.rvalid && !reads_.empty() && reads_.front().due <= now && !hbm_.stalls()) {
      Burst& read = reads_.front();
      const bool inside = hbm_.holds(read.address);
      if (inside) std::memcpy(pins_.rdata, hbm_.at(read.address - hbm_.settings.base), kBeatBytes);
      pins_.rvalid = 1;
      pins_.rresp = inside ? 0 : kDecodeError;
      pins_.rlast = --read.beats == 0;
      read.address += kBeatBytes;
      if (pins_.rlast) reads_.pop_front();
    }
    read_taken_ = pins_.rvalid && pins_.rready;
  }

  void answer_writes(uint64_t now) {
    if (write_taken_) pins_.bvalid = 0;
    if (!pins_.bvalid && !writes_.empty() && writes_.front().due <= now && !hbm_.stalls()) {
      const Burst write = writes_.front();
      writes_.pop_front();
      const bool inside = hbm_.holds(write.address);
      uint8_t* target = inside ? hbm_.at(write.address - hbm_.settings.base) : nullptr;
      for (uint64_t index = 0; index < write.beats; ++index, beats_.pop_front()) {
        const Beat& beat = beats_.front();
        if (beat.last != (index + 1 == write.beats))
          throw std::runtime_error("WLAST does not mark the last beat of an AXI burst");
        for (unsigned lane = 0; inside && lane < kBeatBytes; ++lane)
          if (beat.lanes[lane / 8] >> lane % 8 & 1) target[index * kBeatBytes + lane] = beat.data[lane];
      }
      pins_.bvalid = 1;
      pins_.bresp = inside ? 0 : kDecodeError;
    }
    write_taken_ = pins_.bvalid && pins_.bready;
  }

  Hbm& hbm_;
  AxiPins<Address> pins_;
  std::deque<Burst> reads_, unfilled_, writes_;
  std::deque<Beat> beats_;
  Offer<Request> ar_, aw_;
  Offer<Beat> w_;
  uint64_t unclaimed_beats_ = 0;
  bool read_taken_ = true, write_taken_ = true;
};
