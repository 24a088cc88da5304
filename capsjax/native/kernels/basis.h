// The transforms of Winograd's algorithm along one axis, between samples and values at the points.
//
// The points come in pairs, +t and −t, and an odd one out is 0. A pair shares its sums over the
// even samples and over the odd ones, which halves the arithmetic.
#pragma once

#include "vector.h"

namespace capsjax {

constexpr int kMostPoints = 10;

// `count` lines that start `apart`. A line's entries are `step` apart, and each is a run of
// `length` floats, in whole vectors.
struct Lines {
  float* data;
  Index step, length, count = 1, apart = 0;
};

class Basis {
 public:
  // `matrix` is [points, samples], in the corner of a square of kMostPoints.
  Basis(const float* matrix, Index points, Index samples);

  // Both work in place, or else into lines of the same layout at `target`.
  void to_points(Lines lines, float* target = nullptr) const;
  void from_points(Lines lines, float* target = nullptr) const;  // by the transposed matrix

 private:
  Index points_, samples_;
  Vector weights_[kMostPoints][kMostPoints / 2];  // of each sample, at each +t
};

}  // namespace capsjax
