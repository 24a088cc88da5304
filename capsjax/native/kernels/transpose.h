// Transposes matrices, a square of kLanes by kLanes at a time in registers.
#pragma once

#include "vector.h"

namespace capsjax {

// Exchanges the odd runs of `Run` lanes in `upper` with the even ones in `lower`.
template <int Run, int... Lane>
CAPSJAX_INLINE void exchange(Vector& upper, Vector& lower, std::integer_sequence<int, Lane...>) {
  const Vector a = upper, b = lower;
#if defined(__clang__)
  upper = __builtin_shufflevector(a, b, (Lane & Run ? kLanes + Lane - Run : Lane)...);
  lower = __builtin_shufflevector(a, b, (Lane & Run ? kLanes + Lane : Lane + Run)...);
#else
  upper = __builtin_shuffle(a, b, Bits{(Lane & Run ? kLanes + Lane - Run : Lane)...});
  lower = __builtin_shuffle(a, b, Bits{(Lane & Run ? kLanes + Lane : Lane + Run)...});
#endif
}

template <int Run = kLanes / 2>
CAPSJAX_INLINE void transpose(Vector (&square)[kLanes]) {
  CAPSJAX_UNROLL for (int row = 0; row < kLanes; ++row) {
    if (!(row & Run)) {
      exchange<Run>(square[row], square[row + Run], std::make_integer_sequence<int, kLanes>());
    }
  }
  if constexpr (Run > 1) transpose<Run / 2>(square);
}

// Makes a vector of each of `columns` columns, from up to kLanes rows. Missing rows are zero.
inline void to_lanes(const float* source, Index row_step, Index rows, Index columns, Vector* target,
                     Index target_step = 1) {
  for (Index first = 0; first < columns; first += kLanes) {
    const Index count = std::min<Index>(kLanes, columns - first);
    Vector square[kLanes];
    CAPSJAX_UNROLL for (int row = 0; row < kLanes; ++row) {
      const Index at = row * row_step + first;
      square[row] = row >= rows       ? Vector{}
                    : count == kLanes ? load(source + at)
                                      : load(source + at, count);
    }
    transpose(square);
    CAPSJAX_UNROLL for (int column = 0; column < kLanes; ++column) {
      if (column < count) target[(first + column) * target_step] = square[column];
    }
  }
}

// The reverse: the first `rows` lanes of each vector become a column.
inline void from_lanes(const Vector* source, Index rows, Index columns, float* target,
                       Index row_step, Index source_step = 1) {
  for (Index first = 0; first < columns; first += kLanes) {
    const Index count = std::min<Index>(kLanes, columns - first);
    Vector square[kLanes];
    CAPSJAX_UNROLL for (int column = 0; column < kLanes; ++column) {
      square[column] = column < count ? source[(first + column) * source_step] : Vector{};
    }
    transpose(square);
    CAPSJAX_UNROLL for (int row = 0; row < kLanes; ++row) {
      if (row >= rows) break;
      float* at = target + row * row_step + first;
      count == kLanes ? store(at, square[row]) : store(at, square[row], count);
    }
  }
}

}  // namespace capsjax
