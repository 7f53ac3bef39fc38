// Puts every group on legal sites, and improves the placement by simulated annealing.
// netlist.py explains groups, points and claims. anneal.py owns the arrays and the schedule.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace {

constexpr int kFlipFlops = 8, kHardBlocks = 16;  // the first slot of each kind
constexpr int kFree = -1, kMissing = -2;         // what a slot holds, if not a claim
constexpr size_t kMostMoved = 48;                // groups in one move

struct Place { int32_t x, y; };
struct Shift { int x, y, slot; };

// A spring pulls two points together. `near` counts again for the first `near_tiles` each way.
struct Spring { int32_t from, to; float weight, near; };

struct Design {
  int32_t columns, rows, slots, near_tiles, groups, nets;
  const int32_t *first_point, *first_claim, *slides, *claim_point, *claim_slot;
  const int32_t *claim_enable, *claim_reset, *first_pin, *pin_point;
  const float *net_weight, *point_load;
  Place* place;    // by point; the anchors of springs follow the real ones
  int32_t* slid;   // by group: what is added to its claims' slots
  int32_t* holder; // by row, column and slot
};

// Lists the members of each run in one array.
template <typename T>
struct Runs {
  std::vector<int> first;
  std::vector<T> members;

  template <typename Visit>
  Runs(int runs, Visit each) : first(runs + 2) {
    each([&](int run, T) { first[run + 2]++; });
    for (int run = 2; run < runs + 2; run++) first[run] += first[run - 1];
    members.resize(first.back());
    each([&](int run, T member) { members[first[run + 1]++] = member; });
  }
};

class Board : protected Design {
 public:
  explicit Board(const Design& design) : Design(design), group_of_(first_claim[groups]) {
    for (int g = 0; g < groups; g++)
      std::fill(&group_of_[first_claim[g]], &group_of_[first_claim[g + 1] - 1] + 1, g);
  }

  // Settles a group on the nearest sites that will have it, and says whether there were any.
  bool settle(int group) {
    for (int far = 0; far < columns + rows; far++)
      for (int x = -far; x <= far; x++)
        for (int y : {far - std::abs(x), std::abs(x) - far})
          for (int slot = 0; slot < (slides[group] ? 8 : 1); slot++) {
            shift(group, {x, y, slot}, 1);
            if (is_free(group)) {
              take(group);
              if (is_legal(group)) return true;
              release(group);
            }
            shift(group, {x, y, slot}, -1);
          }
    return false;
  }

 protected:
  std::vector<int> group_of_;  // by claim

  int* tile(Place at) { return holder + (at.y * columns + at.x) * slots; }
  int& slot_of(int group, int claim) {
    return tile(place[claim_point[claim]])[claim_slot[claim] + slid[group]];
  }
  bool is_inside(Place at) { return at.x >= 0 && at.x < columns && at.y >= 0 && at.y < rows; }

  void shift(int group, Shift by, int sign) {
    slid[group] += sign * by.slot;
    for (int p = first_point[group]; p < first_point[group + 1]; p++)
      place[p] = {place[p].x + sign * by.x, place[p].y + sign * by.y};
  }
  bool is_free(int group) {
    for (int c = first_claim[group]; c < first_claim[group + 1]; c++)
      if (!is_inside(place[claim_point[c]]) || slot_of(group, c) != kFree) return false;
    return true;
  }
  void take(int group) {
    for (int c = first_claim[group]; c < first_claim[group + 1]; c++) slot_of(group, c) = c;
  }
  void release(int group) {
    for (int c = first_claim[group]; c < first_claim[group + 1]; c++) slot_of(group, c) = kFree;
  }

  // A tile's flip-flops share a clock and a reset, and a slice's share an enable.
  bool is_legal(int group) {
    for (int p = first_point[group]; p < first_point[group + 1]; p++) {
      const int* held = tile(place[p]);
      int reset = 0;
      for (int s = kFlipFlops; s < kHardBlocks; s++) {
        int claim = held[s], beside = held[s ^ 1];
        if (claim < 0 || !claim_reset[claim]) continue;
        if (reset && reset != claim_reset[claim]) return false;
        if (beside >= 0 && claim_enable[beside] != claim_enable[claim]) return false;
        reset = claim_reset[claim];
      }
    }
    return true;
  }
};

class Annealer : Board {
 public:
  Annealer(const Design& design, const Spring* springs, int count, uint32_t seed)
      : Board(design), random_(seed), net_cost_(nets), net_seen_(nets), load_(rows * columns),
        nets_(first_point[groups], [&](auto add) {
          for (int n = 0; n < nets; n++)
            for (int pin = first_pin[n]; pin < first_pin[n + 1]; pin++) add(pin_point[pin], n);
        }),
        springs_(first_point[groups], [&](auto add) {
          for (const Spring* s = springs; s < springs + count; s++) {
            add(s->from, *s);
            if (s->to < first_point[groups]) add(s->to, Spring{s->to, s->from, s->weight, s->near});
          }
        }) {
    for (int n = 0; n < nets; n++) net_cost_[n] = length(n);
    for (int p = 0; p < first_point[groups]; p++) load_at(p) += point_load[p];
  }

  void attempt(int group, float temperature, int reach) {
    if (!propose(group, reach)) return;
    float change = 0;
    for (Move& m : moves_) change -= tension(m.group);
    for (Move& m : moves_) change += displace(m, 1);
    for (Move& m : moves_) change += tension(m.group);
    change += relength();
    bool wanted = change <= 0 || (change < 12 * temperature &&
                                  std::exp(-change / temperature) * 0x1p32 > draw());
    if (wanted && commit())
      for (auto [net, cost] : changed_) net_cost_[net] = cost;
    else
      for (Move& m : moves_) displace(m, -1);
  }

 private:
  struct Move { int group; Shift by; };

  uint64_t random_;
  std::vector<float> net_cost_;
  std::vector<uint32_t> net_seen_;
  uint32_t attempts_ = 0;
  std::vector<float> load_;  // by tile
  Runs<int> nets_;           // by point
  Runs<Spring> springs_;     // by point
  std::vector<Move> moves_;
  std::vector<std::pair<int, float>> changed_;

  // The standard library's distributions differ between platforms, and placements should not.
  uint32_t draw() { return (random_ = random_ * 6364136223846793005u + 1442695040888963407u) >> 32; }
  int below(int limit) { return uint64_t(draw()) * limit >> 32; }
  float& load_at(int point) { return load_[place[point].y * columns + place[point].x]; }

  // Aims `group` near itself or a neighbour. Whatever is in a mover's way moves the other way.
  bool propose(int group, int reach) {
    int point = first_point[group] + below(first_point[group + 1] - first_point[group]);
    int wired = nets_.first[point + 1] - nets_.first[point];
    Shift by{0, 0, slides[group] ? below(8) - slid[group] : 0};
    if (wired && below(3) == 0) {
      int net = nets_.members[nets_.first[point] + below(wired)];
      Place aim = place[pin_point[first_pin[net] + below(first_pin[net + 1] - first_pin[net])]];
      by.x = aim.x - place[point].x, by.y = aim.y - place[point].y, reach = 1;
    }
    by.x += below(2 * reach + 1) - reach, by.y += below(2 * reach + 1) - reach;
    if (claim_slot[first_claim[group]] >= kHardBlocks)
      by = {below(19) - 9, below(4) ? 0 : 12 * (below(5) - 2), 0};
    moves_.assign(1, {group, by});
    for (size_t next = 0; next < moves_.size(); next++) {
      auto [g, to] = moves_[next];
      if (to.slot && !slides[g]) return false;
      for (int c = first_claim[g]; c < first_claim[g + 1]; c++) {
        Place at{place[claim_point[c]].x + to.x, place[claim_point[c]].y + to.y};
        int held = is_inside(at) ? tile(at)[claim_slot[c] + slid[g] + to.slot] : kMissing;
        if (held == kMissing || moves_.size() > kMostMoved) return false;
        auto is_holder = [&](Move& m) { return m.group == group_of_[held]; };
        if (held != kFree && std::none_of(moves_.begin(), moves_.end(), is_holder))
          moves_.push_back({group_of_[held], {-to.x, -to.y, -to.slot}});
      }
    }
    return true;
  }

  // Moves a group's points, and returns the change in the sum of the tiles' squared loads.
  float displace(Move& m, int sign) {
    float change = 0;
    auto weigh = [&](float direction) {
      for (int p = first_point[m.group]; p < first_point[m.group + 1]; p++) {
        float added = direction * point_load[p];
        change += added * (2 * load_at(p) + added);
        load_at(p) += added;
      }
    };
    weigh(-1), shift(m.group, m.by, sign), weigh(1);
    return change;
  }

  float tension(int group) {
    float total = 0;
    for (int n = springs_.first[first_point[group]]; n < springs_.first[first_point[group + 1]]; n++) {
      const Spring& s = springs_.members[n];
      int x = std::abs(place[s.from].x - place[s.to].x), y = std::abs(place[s.from].y - place[s.to].y);
      total += s.weight * (x + y) + s.near * (std::min(x, near_tiles) + std::min(y, near_tiles));
    }
    return total;
  }

  float length(int net) {
    Place low = place[pin_point[first_pin[net]]], high = low;
    for (int pin = first_pin[net] + 1; pin < first_pin[net + 1]; pin++) {
      Place at = place[pin_point[pin]];
      low = {std::min(low.x, at.x), std::min(low.y, at.y)};
      high = {std::max(high.x, at.x), std::max(high.y, at.y)};
    }
    return net_weight[net] * (high.x - low.x + high.y - low.y);
  }

  // Measures the movers' nets again, and returns the change.
  float relength() {
    float change = 0;
    attempts_++, changed_.clear();
    for (Move& m : moves_)
      for (int n = nets_.first[first_point[m.group]]; n < nets_.first[first_point[m.group + 1]]; n++) {
        int net = nets_.members[n];
        if (net_seen_[net] == attempts_) continue;
        net_seen_[net] = attempts_;
        changed_.emplace_back(net, length(net));
        change += changed_.back().second - net_cost_[net];
      }
    return change;
  }

  // Has the displaced groups take their new slots, unless that would break a rule.
  bool commit() {
    auto at_origin = [&](void (Board::*act)(int)) {
      for (Move& m : moves_) shift(m.group, m.by, -1), (this->*act)(m.group), shift(m.group, m.by, 1);
    };
    at_origin(&Annealer::release);
    size_t taken = 0;
    while (taken < moves_.size() && is_free(moves_[taken].group)) take(moves_[taken++].group);
    auto legal = [&](Move& m) { return is_legal(m.group); };
    if (taken == moves_.size() && std::all_of(moves_.begin(), moves_.end(), legal)) return true;
    while (taken) release(moves_[--taken].group);
    at_origin(&Annealer::take);
    return false;
  }
};

}  // namespace

extern "C" {

// Settles the groups in `order`. Returns how many found room, stopping at the first that does not.
int settle(const Design* design, const int32_t* order) {
  Board board(*design);
  int settled = 0;
  while (settled < design->groups && board.settle(order[settled])) settled++;
  return settled;
}

// Tries to move each group `tries` times.
void sweep(const Design* design, const Spring* springs, int count, float temperature, int reach,
           int tries, uint32_t seed) {
  Annealer annealer(*design, springs, count, seed);
  for (int group = 0; group < design->groups; group++)
    for (int n = 0; n < tries; n++) annealer.attempt(group, temperature, reach);
}

}  // extern "C"
