// A block of a pass's kernel, on its way to the points or back. It is made as it is needed, as a
// whole kernel at the points can be many times larger than the caches.
#pragma once

#include "convolution.h"
#include "rows.h"
#include "transpose.h"

namespace capsjax {

// At each point it is a matrix [taps, entries, features], or if `turned` [taps, features, entries].
class KernelBlock {
 public:
  // Its `entries` count from the pass's first, and its `features` from the kernel's.
  KernelBlock(const Pass& pass, Range entries, Range features, bool turned)
      : rows((turned ? features : entries).size()),
        width(round_up((turned ? entries : features).size(), kLanes)),
        matrix(pass.taps.size() * rows * width),
        step(matrix + (pass.is_transformed() ? kFloatsInCacheLine : 0)),
        pass_(pass),
        y_(pass[kY]),
        x_(pass[kX]),
        entries_(entries),
        features_(features),
        turned_(turned),
        columns_(x_.bases ? x_.taps : 1) {}

  Index floats_in_row() const { return x_.points() * step; }  // of points
  Index floats() const { return y_.points() * columns_ * step + floats_in_row(); }

  // Reads it into `floats()` of memory, and transforms it along the rows.
  void read(const float* kernel, float* memory) const {
    const Index features = pass_.sizes.features, count = features_.size();
    for_each_matrix([&](Index offset, Index place) {
      float* target = memory + place;
      const float* source = kernel + offset;
      for (Index k = 0; turned_ && k < entries_.size(); k += kLanes) {
        to_lanes(source + k * features, features, entries_.size() - k, count,
                 reinterpret_cast<Vector*>(target + k), width / kLanes);
      }
      for (Index k = 0; !turned_ && k < rows; ++k, source += features, target += width) {
        for_each_vector(count, [=](Index at, auto... lanes) {
          store(target + at, load(source + at, lanes...));
        });
      }
    });
    if (y_.bases) y_.bases->kernel.to_points(down(memory));
  }

  // Asks for its part of a kernel, unless that is small enough to stay in the caches.
  void fetch(const float* kernel, Fetcher& fetcher) const {
    const Index features = pass_.sizes.features;
    if (pass_.sizes.channels * features < 128 * 128) return;
    for_each_matrix([&](Index offset, Index) {
      fetcher.add(kernel + offset, features_.size(), entries_.size(), features);
    });
  }

  // Where the matrices of one row of points are, `step` apart, between the two transforms.
  float* row(float* memory, Index y) const {
    return x_.bases ? memory + y_.points() * columns_ * step : memory + y * step;
  }

  // Finishes the transform of one row of points.
  const float* row_to_points(float* memory, Index y) const {
    if (x_.bases) x_.bases->kernel.to_points(across(half_done(memory, y)), row(memory, y));
    return row(memory, y);
  }

  void row_from_points(float* memory, Index y) const {
    if (x_.bases) x_.bases->kernel.from_points(across(row(memory, y)), half_done(memory, y));
  }

  // The reverse of `read`, for a block that is not turned.
  void write(float* memory, float* kernel, bool adds) const {
    if (y_.bases) y_.bases->kernel.from_points(down(memory));
    const Index features = pass_.sizes.features, count = features_.size();
    for_each_matrix([&](Index offset, Index place) {
      const float* source = memory + place;
      float* target = kernel + offset;
      for (Index k = 0; k < rows; ++k, source += width, target += features) {
        for_each_vector(count, [=](Index at, auto... lanes) {
          const Vector value = load(source + at);
          adds ? add_to(target + at, value, lanes...) : store(target + at, value, lanes...);
        });
      }
    });
  }

  const Index rows, width, matrix, step;  // the first two are of one tap

 private:
  float* half_done(float* memory, Index y) const { return memory + y * columns_ * step; }
  Lines down(float* memory) const { return {memory, columns_ * step, matrix, columns_, step}; }
  Lines across(float* row) const { return {row, step, matrix}; }

  // Calls visit(offset in the kernel, place in memory) for each tap's part of the block.
  template <typename Visit>
  void for_each_matrix(Visit visit) const {
    const Convolution& sizes = pass_.sizes;
    const Index tap_size = sizes.channels * sizes.features, line = sizes.axes[kX].taps * tap_size;
    const Index corner = (pass_.channels.first + entries_.first) * sizes.features + features_.first;
    for (Index y = 0; y < (y_.bases ? y_.taps : 1); ++y) {
      for (Index x = 0; x < columns_; ++x) {
        Index at = (y * columns_ + x) * step;
        for (Index tap : pass_.kernel_taps) {
          visit(corner + y * y_.spacing * line + x * x_.spacing * tap_size + tap, at);
          at += rows * width;
        }
      }
    }
  }

  const Pass& pass_;
  const Segment &y_, &x_;
  const Range entries_, features_;
  const bool turned_;
  const Index columns_;
};

}  // namespace capsjax
