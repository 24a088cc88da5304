// Matrix products, C = A B. A's entries are broadcast, so they may lie anywhere. The rows of B and
// C are contiguous, and whole vectors long. Each entry of C is summed in the order of the depth.
#pragma once

#include <type_traits>
#include <vector>

#include "fetcher.h"

namespace capsjax {

// A left factor whose entry (row, k) is data[row * row_step + k * depth_step].
struct Factor {
  const float* data;
  Index row_step, depth_step;
};

// A block of C that stays in registers.
template <int Rows, int Vectors>
struct Block {
  static constexpr int kRows = Rows, kVectors = Vectors;

  Vector sums[Rows][Vectors] = {};

  // `left(row)` is A's entry, and `b` is B's row, at one step of the depth.
  template <typename Left>
  CAPSJAX_INLINE void add_step(Left left, const float* b) {
    Vector right[Vectors];
    CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * kLanes);
    CAPSJAX_UNROLL for (int row = 0; row < Rows; ++row) {
      const Vector entry = splat(left(row));
      CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] += entry * right[v];
    }
  }

  CAPSJAX_INLINE void add_product(Index depth, Factor a, const float* b, Index b_step) {
    _Pragma("GCC unroll 4") for (; depth > 0; --depth, a.data += a.depth_step, b += b_step) {
      add_step([&](int row) { return a.data[row * a.row_step]; }, b);
    }
  }

  CAPSJAX_INLINE void add(const float* c, Index c_step) {
    CAPSJAX_UNROLL for (int row = 0; row < Rows; ++row) {
      CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[row][v] += load(c + row * c_step + v * kLanes);
      }
    }
  }

  CAPSJAX_INLINE void write(float* c, Index c_step) const {
    CAPSJAX_UNROLL for (int row = 0; row < Rows; ++row) {
      CAPSJAX_UNROLL for (int v = 0; v < Vectors; ++v) {
        store(c + row * c_step + v * kLanes, sums[row][v]);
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

// The largest block has 24 sums where there are 32 registers, and 12 where there are 16.
#if CAPSJAX_LANES == 16 || defined(__aarch64__)
constexpr int kBlockVectors = 4;
#else
constexpr int kBlockVectors = 2;
#endif

enum class Write { kReplace, kAdd };

using Table = std::vector<Index>;

// 0, step, 2 step, and so on.
inline Table multiples(Index count, Index step) {
  Table table(count);
  for (Index k = 0; k < count; ++k) table[k] = k * step;
  return table;
}

// Tables say where A's entries and C's rows are, so patches of an image are never copied out.
struct Product {
  Index rows, columns, depth;
  struct {
    const float* data;  // entry (row, k) is data[rows[row] + depths[k]]
    const Index *rows, *depths;
  } a;
  struct {
    const float* data;
    Index step;
  } b;
  struct {
    float* data;
    const Index* rows;  // which may overlap, if they are added to
    Write write;
  } c;
};

// A few rows of A stay in the L1 cache while all of B goes by, so B should fit the L2 cache.
// Meanwhile it serves any fetchers: one of what is in the shared cache, and one of main memory.
void multiply(const Product& product, Fetcher* near = nullptr, Fetcher* far = nullptr);

}  // namespace capsjax
