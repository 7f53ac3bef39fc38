// A vector of 32-bit words, one for each of several cells, as wide as the host's registers.
#pragma once

#include <cstdint>
#include <cstring>

#define INLINE inline __attribute__((always_inline))
#define OPAQUE __attribute__((used))  // the compiler may assume nothing about its contents

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef uint32_t Lanes __attribute__((vector_size(4 * kLanes)));
typedef int32_t SignedLanes __attribute__((vector_size(4 * kLanes)));

// The operations of words.py that C has no operator for.
INLINE Lanes splat(uint32_t word) { return Lanes{} + word; }
INLINE Lanes sra(Lanes a, Lanes b) { return Lanes(SignedLanes(a) >> SignedLanes(b)); }
INLINE Lanes eq(Lanes a, Lanes b) { return Lanes(a == b); }
INLINE Lanes lt(Lanes a, Lanes b) { return Lanes(SignedLanes(a) < SignedLanes(b)); }
INLINE Lanes pick(Lanes top, Lanes yes, Lanes no) { return SignedLanes(top) < 0 ? yes : no; }
INLINE Lanes lookup(const uint32_t* table, Lanes index) {
  for (int lane = 0; lane < kLanes; ++lane) index[lane] = table[index[lane]];
  return index;
}

// One word of state for each cell of a row. Column -1 is the row's input, and the columns that fill
// the last vector compute nothing of use. Narrow registers share a word, as widening and narrowing
// a plane of bytes would take longer than the traffic that it saves.
template <int kColumns>
class alignas(sizeof(Lanes)) Plane {
 public:
  explicit Plane(uint32_t initial) {
    for (uint32_t& word : words_) word = initial;
  }

  uint32_t& operator[](int column) { return words_[kLanes + column]; }

  INLINE Lanes load(int column) const {
    Lanes lanes;
    std::memcpy(&lanes, words_ + kLanes + column, sizeof lanes);
    return lanes;
  }

  INLINE void store(int column, Lanes lanes) { std::memcpy(words_ + kLanes + column, &lanes, sizeof lanes); }

 private:
  uint32_t words_[kLanes + (kColumns + kLanes - 1) / kLanes * kLanes];
};
