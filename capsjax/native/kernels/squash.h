// The squash, with a capsule in each lane. For a length n and a direction u:
//
//   squash = g u,  where g = 1 / (1 + 1/n²)
//   gradient = (dy + (1 − 2 g) (u · dy) u) / (n + 1/n)
#pragma once

#include "vector.h"

namespace capsjax {

// Writes the direction of `x`, and returns its length. Nothing overflows or underflows on the way.
CAPSJAX_INLINE Vector normalise(const Vector* x, Index size, Vector* u) {
  Vector largest = splat(1e-30f), squares{};
  for (Index d = 0; d < size; ++d) largest = larger(larger(x[d], -x[d]), largest);
  const Vector scale = largest < 1e30f ? largest : splat(1e30f), shrink = 1 / scale;
  for (Index d = 0; d < size; ++d) squares += (x[d] * shrink) * (x[d] * shrink);
  const Vector root = square_root(squares), inverse = root == 0 ? Vector{} : 1 / root;
  for (Index d = 0; d < size; ++d) u[d] = x[d] * shrink * inverse;
  return scale * root;
}

CAPSJAX_INLINE void squash_lanes(const Vector* x, Index size, Vector* squashed) {
  const Vector inverse = 1 / normalise(x, size, squashed), g = 1 / (1 + inverse * inverse);
  for (Index d = 0; d < size; ++d) squashed[d] *= g;
}

// Replaces `x` with its gradient.
CAPSJAX_INLINE void squash_lanes_backward(Vector* x, const Vector* dy, Index size) {
  const Vector length = normalise(x, size, x), inverse = 1 / length,
               factor = 1 / (length + inverse);
  Vector along{};
  for (Index d = 0; d < size; ++d) along += x[d] * dy[d];
  along *= 1 - 2 / (1 + inverse * inverse);
  for (Index d = 0; d < size; ++d) x[d] = factor * (dy[d] + along * x[d]);
}

}  // namespace capsjax
