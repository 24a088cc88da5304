// A vector of floats as wide as this build's registers, and the operations that it lacks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#ifndef CAPSJAX_LANES
#if defined(__AVX512F__)
#define CAPSJAX_LANES 16
#elif defined(__AVX2__)
#define CAPSJAX_LANES 8
#else
#define CAPSJAX_LANES 4
#endif
#endif

#define CAPSJAX_INLINE inline __attribute__((always_inline))
#define CAPSJAX_INLINED __attribute__((always_inline))  // for a lambda
#define CAPSJAX_UNROLL _Pragma("GCC unroll 16")

namespace capsjax {

using Index = std::int64_t;

constexpr int kLanes = CAPSJAX_LANES;
constexpr Index kFloatsInCacheLine = 16;

using Vector = float __attribute__((vector_size(4 * kLanes), may_alias));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }
constexpr Index round_up(Index count, Index size) { return divide_up(count, size) * size; }

struct Range {
  Index first, end;

  Index size() const { return end - first; }
  bool holds(Index k) const { return first <= k && k < end; }
};

// One of `parts` ranges that share [0, count) in multiples of `unit`. It may be empty.
inline Range part_of(Index count, Index parts, Index part, Index unit = 1) {
  const Index units = divide_up(count, unit);
  return {std::min(count, units * part / parts * unit),
          std::min(count, units * (part + 1) / parts * unit)};
}

template <typename Visit>
void for_each_block(Range all, Index size, Visit visit) {
  for (Index at = all.first; at < all.end; at += size)
    visit(Range{at, std::min(all.end, at + size)});
}

inline float* floats(Vector* vectors) { return reinterpret_cast<float*>(vectors); }
inline const float* floats(const Vector* vectors) {
  return reinterpret_cast<const float*>(vectors);
}

// Subtracting zero, unlike adding it, changes no bit, so only the broadcast is compiled.
CAPSJAX_INLINE Vector splat(float value) { return value - Vector{}; }

CAPSJAX_INLINE Vector load(const float* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

CAPSJAX_INLINE void store(float* target, Vector vector) {
  std::memcpy(target, &vector, sizeof vector);
}

// With a `count`, only that many lanes touch memory. The others load as zero.
#if defined(__AVX512F__) && CAPSJAX_LANES == 16
CAPSJAX_INLINE Vector load(const float* source, Index count) {
  return _mm512_maskz_loadu_ps((1u << count) - 1, source);
}
CAPSJAX_INLINE void store(float* target, Vector vector, Index count) {
  _mm512_mask_storeu_ps(target, (1u << count) - 1, vector);
}
#elif defined(__AVX2__) && CAPSJAX_LANES == 8
CAPSJAX_INLINE __m256i first_lanes(Index count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
CAPSJAX_INLINE Vector load(const float* source, Index count) {
  return _mm256_maskload_ps(source, first_lanes(count));
}
CAPSJAX_INLINE void store(float* target, Vector vector, Index count) {
  _mm256_maskstore_ps(target, first_lanes(count), vector);
}
#else
inline Vector load(const float* source, Index count) {
  Vector vector{};
  std::memcpy(&vector, source, count * sizeof(float));
  return vector;
}
inline void store(float* target, Vector vector, Index count) {
  std::memcpy(target, &vector, count * sizeof(float));
}
#endif

// The second wins a tie or a NaN.
CAPSJAX_INLINE Vector larger(Vector first, Vector second) {
  return first > second ? first : second;
}

CAPSJAX_INLINE Vector square_root(Vector x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// e^x for x <= 0, to a unit or two in the last place. NaN stays NaN, and -infinity gives 0.
CAPSJAX_INLINE Vector exponential(Vector x) {
  const float lowest = -87.0f;     // whose exponential is near the smallest normal float
  const float rounder = 12582912;  // 1.5 * 2^23: adding it leaves an integer in the low bits
  const float log2_high = 0.693359375f, log2_low = -2.12194440e-4f;
  const Vector bounded = larger(splat(lowest), x);
  const Vector shifted = bounded * 1.44269504f + rounder;
  const Vector twos = shifted - rounder;
  const Vector rest = bounded - twos * log2_high - twos * log2_low;
  Vector series = splat(1.0f / 5040);
  for (float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * rest + term;
  }
  const Vector power = (Vector)(((Bits)shifted + 127) << 23);
  return x < lowest ? Vector{} : series * power;
}

}  // namespace capsjax
