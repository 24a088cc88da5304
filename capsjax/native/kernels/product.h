// Matrix products, C = A B. A's entries are broadcast, so it may have any strides. The rows of B
// and C are contiguous. Each entry of C is summed in the order of the depth.
#pragma once

#include <type_traits>

#include "vector.h"

namespace capsjax {

// The left factor, whose entry (row, k) is data[row * row_step + k * depth_step].
struct Factor {
  const float* data;
  Index row_step, depth_step;

  Factor from(Index row, Index k = 0) const {
    return {data + row * row_step + k * depth_step, row_step, depth_step};
  }
  Factor transposed() const { return {data, depth_step, row_step}; }
};

struct Nothing {
  void operator()() const {}
};

// A block of C that stays in registers. If `Partial`, its last vector has only `tail` lanes.
template <int Rows, int Vectors, bool Partial = false>
struct Block {
  static constexpr int kRows = Rows, kVectors = Vectors;

  Index tail = kLanes;
  Vector sums[Rows][Vectors] = {};

  CAPSJAX_INLINE Vector read(const float* row, int v) const {
    return Partial && v == Vectors - 1 ? load(row + v * kLanes, tail) : load(row + v * kLanes);
  }

  // `every_four` is called once for every four steps of the depth.
  template <typename Hook = Nothing>
  CAPSJAX_INLINE void add_product(Index depth, Factor a, const float* b, Index b_step,
                                  Hook every_four = {}) {
    for (; depth >= 4; depth -= 4) {
      every_four();
      CAPSJAX_UNROLL for (int k = 0; k < 4; ++k, a.data += a.depth_step, b += b_step)
          add_step(a, b);
    }
    for (; depth > 0; --depth, a.data += a.depth_step, b += b_step) add_step(a, b);
  }

  CAPSJAX_INLINE void add_step(const Factor& a, const float* b) {
    Vector right[Vectors];
    CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v) right[v] = read(b, v);
    CAPSJAX_UNROLL for (int row = 0; row < Rows; ++row) {
      const Vector left = splat(a.data[row * a.row_step]);
      CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] += left * right[v];
    }
  }

  CAPSJAX_INLINE void add(const float* c, Index c_step) {
    CAPSJAX_UNROLL for (int row = 0; row < Rows; ++row) {
      CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] += read(c + row * c_step, v);
    }
  }

  CAPSJAX_INLINE void write(float* c, Index c_step) const {
    CAPSJAX_UNROLL for (int row = 0; row < Rows; ++row) {
      CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v) {
        float* at = c + row * c_step + v * kLanes;
        Partial&& v == Vectors - 1 ? store(at, sums[row][v], tail) : store(at, sums[row][v]);
      }
    }
  }
};

// Calls `work` with the largest divisor of `count` up to `Most`, as a compile-time constant.
template <int Most, typename Work>
CAPSJAX_INLINE void with_divisor(Index count, Work&& work) {
  if (count % Most == 0) return work(std::integral_constant<int, Most>());
  if constexpr (Most > 1) with_divisor<Most - 1>(count, work);
}

enum class Write { kReplace, kAdd };

// Memory that the next product will want. A product fetches it bit by bit as it goes.
struct Upcoming {
  const float *first = nullptr, *second = nullptr;
  Index first_size = 0, second_size = 0;
};

// A few rows of A stay in the L1 cache while all of B goes by, so B should fit the L2 cache.
void multiply(Index rows, Index columns, Index depth, Factor a, const float* b, Index b_step,
              float* c, Index c_step, Write write = Write::kReplace);
void multiply(Index rows, Index columns, Index depth, Factor a, const float* b, Index b_step,
              float* c, Index c_step, Write write, Upcoming upcoming);

}  // namespace capsjax
