// Simulates a netlist gate by gate, with no delays, and counts how often each net changes.
//
// Gates are sorted so that each comes after those that feed it, and only those whose inputs have
// changed are looked at. So a net changes at most once as the logic settles: there are no glitches.
#include <cstdint>
#include <map>
#include <vector>

namespace {

constexpr int kInputs = 6;
using Net = uint32_t;
using Bus = std::vector<Net>;

// Mirrored in simulator.py. A latch is a gate that has its output among its inputs.
struct Gate {
  uint64_t table;
  Net inputs[kInputs], output, unused;
};

struct FlipFlop {
  Net clock, next, state;
};

struct Ram {
  Bus write_enable, write_address, write_data, read_enable, read_address, read_data;
  uint64_t depth;
  std::vector<uint8_t> bits;
  uint64_t bits_moved = 0;
};

// All that one clock net drives.
struct Domain {
  std::vector<FlipFlop> flip_flops;
  std::vector<size_t> rams;
  bool was_high = false;
};

class Simulator {
 public:
  Simulator(uint8_t* values, uint64_t* toggles) : values_(values), toggles_(toggles) {}

  // Fails if the gates form a loop.
  bool arrange(size_t nets, const Gate* gates, size_t count) {
    gates_.assign(gates, gates + count);
    index_readers(nets);
    std::vector<int> missing(count);
    for (const Gate& gate : gates_) each_reader(gate.output, [&](size_t x) { ++missing[x]; });
    std::vector<Gate> sorted;
    for (size_t x = 0; x < count; ++x)
      if (!missing[x]) sorted.push_back(gates_[x]);
    for (size_t done = 0; done < sorted.size(); ++done)
      each_reader(sorted[done].output, [&](size_t x) {
        if (!--missing[x]) sorted.push_back(gates_[x]);
      });
    gates_ = sorted;
    index_readers(nets);
    stale_.assign(count / 64 + 1, 0);
    for (size_t x = 0; x < gates_.size(); ++x) mark(x);
    return gates_.size() == count;
  }

  void set(Net net, bool value) {
    if (values_[net] == value) return;
    values_[net] = value;
    ++toggles_[net];
    each_reader(net, [&](size_t x) { mark(x); });
  }

  void settle() {
    if (settled_) return;
    for (size_t word = 0; word < stale_.size(); ++word)
      while (const uint64_t bits = stale_[word]) {
        const Gate& gate = gates_[64 * word + __builtin_ctzll(bits)];
        stale_[word] = bits & (bits - 1);
        int row = 0;
        for (int x = 0; x < kInputs; ++x) row |= values_[gate.inputs[x]] << x;
        set(gate.output, gate.table >> row & 1);
      }
    settled_ = true;
  }

  // The clock falls and rises. What the edge changes settles later, along with the next inputs.
  void cycle(Net clock) {
    for (const bool level : {false, true}) {
      set(clock, level);
      settle();
      changes_.clear();
      for (auto& [net, domain] : domains) {
        if (values_[net] && !domain.was_high) sample(domain);
        domain.was_high = values_[net];
      }
      for (const auto& [net, value] : changes_) set(net, value);
    }
  }

  std::map<Net, Domain> domains;
  std::vector<Ram> rams;

 private:
  void index_readers(size_t nets) {
    auto each_input = [&](auto visit) {
      for (size_t x = 0; x < gates_.size(); ++x)
        for (const Net net : gates_[x].inputs)
          if (net > 1 && net != gates_[x].output) visit(net, x);  // nets 0 and 1 are constant
    };
    first_reader_.assign(nets + 1, 0);
    each_input([&](Net net, size_t) { ++first_reader_[net]; });
    for (size_t net = 0; net < nets; ++net) first_reader_[net + 1] += first_reader_[net];
    readers_.resize(first_reader_[nets]);
    each_input([&](Net net, size_t x) { readers_[--first_reader_[net]] = x; });
  }

  template <typename Visit>
  void each_reader(Net net, Visit visit) {
    for (uint32_t at = first_reader_[net]; at < first_reader_[net + 1]; ++at) visit(readers_[at]);
  }

  void mark(size_t gate) {
    stale_[gate / 64] |= uint64_t{1} << gate % 64;
    settled_ = false;
  }

  void sample(const Domain& domain) {
    for (const FlipFlop& x : domain.flip_flops)
      if (values_[x.next] != values_[x.state]) changes_.emplace_back(x.state, values_[x.next]);
    for (const size_t index : domain.rams) access(rams[index]);
  }

  void access(Ram& ram) {
    const size_t width = ram.write_data.size(), lane = width / ram.write_enable.size();
    if (values_[ram.read_enable[0]]) {
      const uint8_t* word = &ram.bits[number(ram.read_address) % ram.depth * width];
      for (size_t x = 0; x < ram.read_data.size(); ++x) changes_.emplace_back(ram.read_data[x], word[x]);
      ram.bits_moved += width;
    }
    for (size_t part = 0; part < ram.write_enable.size(); ++part) {
      if (!values_[ram.write_enable[part]]) continue;
      uint8_t* word = &ram.bits[number(ram.write_address) % ram.depth * width];
      for (size_t x = part * lane; x < (part + 1) * lane; ++x) word[x] = values_[ram.write_data[x]];
      ram.bits_moved += lane;
    }
  }

  uint64_t number(const Bus& bus) const {
    uint64_t value = 0;
    for (size_t x = 0; x < bus.size(); ++x) value |= uint64_t{values_[bus[x]]} << x;
    return value;
  }

  uint8_t* values_;
  uint64_t* toggles_;
  std::vector<Gate> gates_;
  std::vector<uint32_t> first_reader_, readers_;
  std::vector<uint64_t> stale_;  // a bit for each gate
  std::vector<std::pair<Net, bool>> changes_;
  bool settled_ = true;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// `values` and `toggles` have an element for each net, and stay the caller's.
Simulator* gates_open(uint8_t* values, uint64_t* toggles) { return new Simulator(values, toggles); }

void gates_close(Simulator* simulator) { delete simulator; }

uint64_t gates_arrange(Simulator* simulator, size_t nets, const Gate* gates, size_t count) {
  return simulator->arrange(nets, gates, count);
}

void gates_add_flip_flops(Simulator* simulator, const FlipFlop* all, size_t count) {
  for (size_t x = 0; x < count; ++x) simulator->domains[all[x].clock].flip_flops.push_back(all[x]);
}

// `nets` has the ports' nets end to end, in the order of Ram's members, and `widths` their counts.
void gates_add_ram(Simulator* simulator, size_t clock, size_t depth, const Net* nets, const Net* widths) {
  auto next = [&] {
    const Net* start = nets;
    return Bus(start, nets += *widths++);
  };
  Ram ram{next(), next(), next(), next(), next(), next(), depth, {}};
  ram.bits.resize(depth * ram.write_data.size());
  simulator->domains[clock].rams.push_back(simulator->rams.size());
  simulator->rams.push_back(ram);
}

uint64_t gates_bits_moved(Simulator* simulator, size_t ram) { return simulator->rams[ram].bits_moved; }

void gates_set(Simulator* simulator, const Net* nets, const uint8_t* bytes, size_t count) {
  for (size_t x = 0; x < count; ++x) simulator->set(nets[x], bytes[x / 8] >> x % 8 & 1);
}

void gates_settle(Simulator* simulator) { simulator->settle(); }

void gates_cycle(Simulator* simulator, size_t clock) { simulator->cycle(clock); }
}
#pragma GCC visibility pop
