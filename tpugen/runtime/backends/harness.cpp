// Drives the Verilated chip as a host would: it clocks it, serves its AXI masters and reaches its
// registers. It is loaded as a shared library, and each Harness is independent of the others.
#include <string>
#include <vector>

#include "Vtop.h"
#include "Vtop___024root.h"
#include "axi_memory.h"
#include "ports.h"  // generated: BEAT_BYTES, FLIT_BYTES, and the lists that start with EACH_
#include "verilated.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

namespace {

constexpr int kResetCycles = 2;
constexpr int kRegisterTimeout = 100;

// What a wire carries in one cycle. Mirrored in wires.py.
struct Flit {
  uint8_t valid, last, data[FLIT_BYTES];
};

struct WirePins {
  uint8_t &valid, &last;
  void* data;
};

class Harness {
 public:
  // `output` is the file for waves or for coverage, if the build has either.
  Harness(const HbmSettings& settings, const char* output) : hbm(settings) {
    context_.threads(1);
    context_.randReset(VM_COVERAGE ? 0 : 2);  // garbage that leaves a RAM is no toggle to count
    context_.randSeed(settings.seed + 1);
    context_.traceEverOn(output != nullptr);
    top_ = std::make_unique<Vtop>(&context_);
#if VM_TRACE
    top_->trace(&waves_, 99);
    waves_.open(output);
#endif
#define PIN(master, name) top_->master##_##name
#define ATTACH(m)                                                                                \
  slaves_.emplace_back(                                                                          \
      hbm, AxiPins<Address>{PIN(m, araddr), PIN(m, awaddr), PIN(m, arlen), PIN(m, arvalid),      \
                            PIN(m, arready), PIN(m, awlen), PIN(m, awvalid), PIN(m, awready),    \
                            PIN(m, wlast), PIN(m, wvalid), PIN(m, wready), PIN(m, bresp),        \
                            PIN(m, bvalid), PIN(m, bready), PIN(m, rresp), PIN(m, rlast),        \
                            PIN(m, rvalid), PIN(m, rready), &PIN(m, wdata), &PIN(m, wstrb),      \
                            &PIN(m, rdata)});
    EACH_MASTER(ATTACH)
#define WIRE(wire) {PIN(wire, valid), PIN(wire, last), &PIN(wire, data)}
#define PLUG(link) tx_.push_back(WIRE(link##_tx)), rx_.push_back(WIRE(link##_rx));
    EACH_LINK(PLUG)
    reset();
#if VM_COVERAGE
    coverage_ = std::make_unique<Coverage>(context_);
    coverage_file_ = output;
#endif
  }

  // Resets the chip and its buses, whatever they are doing. HBM keeps its contents.
  void reset() {
    for (auto& slave : slaves_) slave.reset();
    silence();
    seen_ = 0;
    top_->s_axil_awvalid = top_->s_axil_wvalid = top_->s_axil_arvalid = top_->aresetn = 0;
    top_->s_axil_bready = top_->s_axil_rready = 1;
    for (int cycle = 0; cycle < kResetCycles; ++cycle) clock();
    top_->aresetn = 1;
  }

  ~Harness() {
    Verilated::threadContextp(&context_);
    top_->final();
#if VM_COVERAGE
    coverage_->write(coverage_file_);
#endif
#if VM_TRACE
    waves_.close();
#endif
  }

  bool run(uint64_t limit) {
    for (; limit && !top_->irq; --limit) cycle();
#if VM_TRACE
    waves_.flush();
#endif
    return top_->irq;
  }

  // Runs for exactly `cycles`, with a flit for each link and cycle in `rx` and `tx`. Meanwhile, if
  // the interrupt is high, it reads the register at `watched`. Returns twice the value last read,
  // plus 1 if there is one.
  int64_t run_linked(uint64_t cycles, const Flit* rx, Flit* tx, uint32_t watched) {
    for (uint64_t now = 0; now < cycles; ++now) {
      for (size_t link = 0; link < rx_.size(); ++link) {
        const Flit& in = rx[link * cycles + now];
        Flit& out = tx[link * cycles + now];
        out.valid = tx_[link].valid, out.last = tx_[link].last;
        std::memcpy(out.data, tx_[link].data, FLIT_BYTES);
        rx_[link].valid = in.valid, rx_[link].last = in.last;
        std::memcpy(rx_[link].data, in.data, FLIT_BYTES);
      }
      top_->s_axil_araddr = watched;
      top_->s_axil_arvalid = top_->irq && top_->s_axil_arready;
      cycle();
      if (top_->s_axil_rvalid) seen_ = 2 * int64_t{top_->s_axil_rdata} + 1;
    }
    top_->s_axil_arvalid = 0;
    silence();
    return seen_;
  }

  uint32_t read_register(uint32_t address) {
    end_watch();
    top_->s_axil_araddr = address;
    top_->s_axil_arvalid = 1;
    await(top_->s_axil_rvalid, top_->s_axil_rresp);
    const uint32_t value = top_->s_axil_rdata;
    cycle();
    return value;
  }

  void write_register(uint32_t address, uint32_t value, uint8_t lanes) {
    end_watch();
    top_->s_axil_awaddr = address;
    top_->s_axil_wdata = value;
    top_->s_axil_wstrb = lanes;
    top_->s_axil_awvalid = top_->s_axil_wvalid = 1;
    await(top_->s_axil_bvalid, top_->s_axil_bresp);
    cycle();
  }

  // Runs `action`, and turns an exception into -1 and a message.
  template <typename Action>
  int64_t guarded(Action action) {
    Verilated::threadContextp(&context_);
    try {
      return action();
    } catch (const std::exception& failure) {
      error = failure.what();
      return -1;
    }
  }

  Hbm hbm;
  std::string error;
  bool recording = false;
  std::vector<uint8_t> events;  // the event ports' bytes, for each cycle while it is recording

 private:
  using Address = std::remove_reference_t<decltype(Vtop::m00_axi_araddr)>;

  void clock() {
    for (const int level : {0, 1}) {
      top_->aclk = level;
      top_->eval();
#if VM_TRACE
      waves_.dump(10000 * now_ + 5000 * level);  // in picoseconds
#endif
#if VM_COVERAGE
      if (coverage_ && !level) coverage_->sample();  // what the rising edge will see
#endif
    }
    ++now_;
  }

  void cycle() {
    for (auto& slave : slaves_) slave.cycle(now_);
    if (recording) record();
    clock();
  }

  void record() {
    auto append = [&](const void* port, int count) {
      events.insert(events.end(), static_cast<const uint8_t*>(port), static_cast<const uint8_t*>(port) + count);
    };
#define RECORD(name, count) append(&top_->rootp->name, count);
    EACH_EVENT_PORT(RECORD)
  }

  void silence() {
    for (auto& wire : rx_) wire.valid = 0;
  }

  void end_watch() {
    for (int waited = 0; waited < kRegisterTimeout && !top_->s_axil_arready; ++waited) cycle();
    seen_ = 0;
  }

  // Lowers each AXI4-Lite request as it is taken, until the response comes.
  void await(const uint8_t& valid, const uint8_t& response) {
    for (int waited = 0; !valid; ++waited) {
      if (waited == kRegisterTimeout) throw std::runtime_error("a register access got no answer");
      const bool ar = top_->s_axil_arready, aw = top_->s_axil_awready, w = top_->s_axil_wready;
      cycle();
      top_->s_axil_arvalid &= !ar;
      top_->s_axil_awvalid &= !aw;
      top_->s_axil_wvalid &= !w;
    }
    if (!response) return;
    cycle();  // which takes the response, or else the next access would find it
    throw std::runtime_error("the chip refused a register access");
  }

  VerilatedContext context_;
  std::unique_ptr<Vtop> top_;
  std::deque<AxiSlave<Address, BEAT_BYTES>> slaves_;
  std::vector<WirePins> tx_, rx_;
  int64_t seen_ = 0;
  uint64_t now_ = 0;
#if VM_TRACE
  VerilatedFstC waves_;
#endif
#if VM_COVERAGE
  std::unique_ptr<Coverage> coverage_;
  std::string coverage_file_;
#endif
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* harness_open(const HbmSettings* settings, const char* output) {
  return new Harness(*settings, output);
}

#define HARNESS static_cast<Harness*>(handle)

void harness_close(void* handle) { delete HARNESS; }

const char* harness_error(void* handle) { return HARNESS->error.c_str(); }

int64_t harness_run(void* handle, uint64_t limit) {
  return HARNESS->guarded([&] { return HARNESS->run(limit); });
}

int64_t harness_run_linked(void* handle, uint64_t cycles, const Flit* rx, Flit* tx, uint64_t watched) {
  return HARNESS->guarded([&] { return HARNESS->run_linked(cycles, rx, tx, watched); });
}

int64_t harness_reset(void* handle) {
  return HARNESS->guarded([&] { return HARNESS->reset(), 0; });
}

int64_t harness_record(void* handle, uint64_t on) {
  HARNESS->events.clear();
  return HARNESS->recording = on;
}

int64_t harness_recorded(void* handle, const uint8_t** bytes) {
  *bytes = HARNESS->events.data();
  return HARNESS->events.size();
}

int64_t harness_read_register(void* handle, uint64_t address) {
  return HARNESS->guarded([&] { return HARNESS->read_register(address); });
}

int64_t harness_write_register(void* handle, uint64_t address, uint64_t value, uint64_t lanes) {
  return HARNESS->guarded([&] { return HARNESS->write_register(address, value, lanes), 0; });
}

int64_t harness_read_hbm(void* handle, uint64_t offset, uint64_t count, uint8_t* out) {
  auto copy = [&](uint8_t* bytes, uint64_t at, uint64_t part) { std::memcpy(out + at, bytes, part); };
  return HARNESS->guarded([&] { return HARNESS->hbm.each_page(offset, count, copy), 0; });
}

int64_t harness_write_hbm(void* handle, uint64_t offset, uint64_t count, const uint8_t* in) {
  auto copy = [&](uint8_t* bytes, uint64_t at, uint64_t part) { std::memcpy(bytes, in + at, part); };
  return HARNESS->guarded([&] { return HARNESS->hbm.each_page(offset, count, copy), 0; });
}
}
#pragma GCC visibility pop
