// Loops over the channels of pixels, several vectors at a time to spare the loops' own work.
#pragma once

#include "rows.h"

namespace capsjax {

constexpr Index kPixelsAtOnce = 16;

// Some channels of one pixel, with the arithmetic of a vector.
template <int Count>
struct Slab {
  Vector vectors[Count] = {};

  template <typename Operation, typename... Others>
  CAPSJAX_INLINE Slab map(Operation operation, const Others&... others) const {
    Slab result;
    CAPSJAX_UNROLL for (int v = 0; v < Count; ++v) {
      result.vectors[v] = operation(vectors[v], others.vectors[v]...);
    }
    return result;
  }

  CAPSJAX_INLINE Slab operator+(const Slab& other) const {
    return map([](Vector x, Vector y) { return x + y; }, other);
  }
  CAPSJAX_INLINE Slab operator*(const Slab& other) const {
    return map([](Vector x, Vector y) { return x * y; }, other);
  }
  CAPSJAX_INLINE Slab at_least(Vector floor) const {
    return map([=](Vector x) { return larger(floor, x); });
  }
  // Zero wherever `value` is cut off at the floor, as a gradient is by ReLU.
  CAPSJAX_INLINE Slab where_above(const Slab& value, Vector floor) const {
    return map([=](Vector x, Vector y) { return y <= floor ? Vector{} : x; }, value);
  }
};

// Which of a pixel's channels a slab has. If it is `Partial`, only `lanes` of them touch memory.
template <int Count, bool Partial = false>
struct Channels {
  using Values = Slab<Count>;
  Index first, lanes = kLanes;

  CAPSJAX_INLINE Values read(const float* pixel) const {
    Values slab;
    CAPSJAX_UNROLL for (int v = 0; v < Count; ++v) {
      slab.vectors[v] = Partial ? load(pixel + first, lanes) : load(pixel + first + v * kLanes);
    }
    return slab;
  }

  // `read`, for pixels that are `step` apart. A processor would not foresee the next few, as their
  // slabs are taken out of order.
  CAPSJAX_INLINE Values read_on(const float* pixel, Index step) const {
    CAPSJAX_UNROLL for (Index at = 0; at < Count * kLanes; at += kFloatsInCacheLine) {
      __builtin_prefetch(pixel + kPixelsAtOnce * step + first + at);
    }
    return read(pixel);
  }

  // Of an array [channels] that may be left out.
  CAPSJAX_INLINE Values read_or(const float* array, float otherwise) const {
    return array ? read(array) : Values().map([=](Vector) { return splat(otherwise); });
  }

  CAPSJAX_INLINE void write(float* pixel, const Values& slab) const {
    CAPSJAX_UNROLL for (int v = 0; v < Count; ++v) {
      float* at = pixel + first + v * kLanes;
      Partial ? store(at, slab.vectors[v], lanes) : store(at, slab.vectors[v]);
    }
  }

  CAPSJAX_INLINE void add(float* pixel, const Values& slab) const {
    write(pixel, read(pixel) + slab);
  }

  // For memory that has room for whole vectors.
  CAPSJAX_INLINE Channels<Count> whole() const { return {first}; }
};

// Calls visit(pixels, channels) for a few pixels and a slab of their channels at a time. Memory is
// then read almost in order, and what belongs to a channel stays in registers.
template <typename Visit>
CAPSJAX_INLINE void for_each_slab(Range pixels, Index channels, Visit&& visit) {
  constexpr Index kSlab = 32;
  for (Index first = pixels.first; first < pixels.end; first += kPixelsAtOnce) {
    const Range few{first, std::min(pixels.end, first + kPixelsAtOnce)};
    Index at = 0;
    for (; at + kSlab <= channels; at += kSlab) visit(few, Channels<kSlab / kLanes>{at});
    for (; at + kLanes <= channels; at += kLanes) visit(few, Channels<1>{at});
    if (at < channels) visit(few, Channels<1, true>{at, channels - at});
  }
}

}  // namespace capsjax
