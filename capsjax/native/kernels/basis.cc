#include "basis.h"

namespace capsjax {
namespace {

using Weights = const Vector (*)[kMostPoints / 2];

template <int Points>
struct ToPoints {
  static constexpr int kPairs = Points / 2, kEvens = Points - kPairs;

  static CAPSJAX_INLINE void apply(Weights weights, Index samples, const float* source, Index step,
                                   float* target) {
    Vector even[kEvens], odd[kEvens] = {};
    const Vector first = load(source);
    CAPSJAX_UNROLL for (int k = 0; k < kEvens; ++k) even[k] = weights[0][k] * first;
    CAPSJAX_UNROLL for (int s = 1; s < Points; ++s) {
      if (s == samples) break;
      const Vector sample = load(source += step);
      const int terms = s % 2 ? kPairs : kEvens;
      CAPSJAX_UNROLL for (int k = 0; k < terms; ++k) {
        (s % 2 ? odd : even)[k] += weights[s][k] * sample;
      }
    }
    CAPSJAX_UNROLL for (int k = 0; k < kPairs; ++k, target += 2 * step) {
      store(target, even[k] + odd[k]);
      store(target + step, even[k] - odd[k]);
    }
    if (Points % 2) store(target, even[kEvens - 1]);
  }
};

template <int Points>
struct FromPoints {
  static constexpr int kPairs = Points / 2, kEvens = Points - kPairs;

  static CAPSJAX_INLINE void apply(Weights weights, Index samples, const float* source, Index step,
                                   float* target) {
    Vector even[kEvens], odd[kEvens];
    CAPSJAX_UNROLL for (int k = 0; k < kPairs; ++k, source += 2 * step) {
      const Vector plus = load(source), minus = load(source + step);
      even[k] = plus + minus, odd[k] = plus - minus;
    }
    if (Points % 2) even[kEvens - 1] = load(source);
    CAPSJAX_UNROLL for (int s = 0; s < Points; ++s, target += step) {
      if (s == samples) break;
      Vector sample = weights[s][0] * (s % 2 ? odd : even)[0];
      const int terms = s % 2 ? kPairs : kEvens;
      CAPSJAX_UNROLL for (int k = 1; k < terms; ++k) {
        sample += weights[s][k] * (s % 2 ? odd : even)[k];
      }
      store(target, sample);
    }
  }
};

// Applies the transform that is compiled for this number of points, whose sums stay in registers.
template <template <int> class Transform, int Points = kMostPoints>
void transform(Index points, Index samples, Weights weights, const Lines lines, float* target) {
  if constexpr (Points > 2) {
    if (points < Points)
      return transform<Transform, Points - 1>(points, samples, weights, lines, target);
  }
  const float* source = lines.data;
  if (!target) target = lines.data;
  for (Index line = lines.count; line > 0; --line, source += lines.apart, target += lines.apart) {
    for (Index at = 0; at < lines.length; at += kLanes) {
      Transform<Points>::apply(weights, samples, source + at, lines.step, target + at);
    }
  }
}

}  // namespace

Basis::Basis(const float* matrix, Index points, Index samples)
    : points_(points), samples_(samples) {
  for (Index s = 0; s < samples; ++s) {
    for (Index k = 0; 2 * k < points; ++k) weights_[s][k] = splat(matrix[2 * k * kMostPoints + s]);
  }
}

void Basis::to_points(Lines lines, float* target) const {
  transform<ToPoints>(points_, samples_, weights_, lines, target);
}

void Basis::from_points(Lines lines, float* target) const {
  transform<FromPoints>(points_, samples_, weights_, lines, target);
}

}  // namespace capsjax
