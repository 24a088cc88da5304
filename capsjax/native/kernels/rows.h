// Loops over a contiguous run of floats of any length.
#pragma once

#include "vector.h"

namespace capsjax {

// Calls visit(offset) for each whole vector, and visit(offset, lanes) for what is left.
template <typename Visit>
CAPSJAX_INLINE void for_each_vector(Index count, Visit&& visit) {
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes) visit(at);
  if (at < count) visit(at, count - at);
}

CAPSJAX_INLINE void add_run(const float* source, Index count, float* target) {
  for_each_vector(count, [=](Index at, auto... lanes) {
    store(target + at, load(target + at, lanes...) + load(source + at, lanes...), lanes...);
  });
}

}  // namespace capsjax
