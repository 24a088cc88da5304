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

template <typename... Lanes>
CAPSJAX_INLINE void add_to(float* target, Vector vector, Lanes... lanes) {
  store(target, load(target, lanes...) + vector, lanes...);
}

}  // namespace capsjax
