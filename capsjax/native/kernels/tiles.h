// The transforms of Winograd's algorithm, between tiles of an array and their values at the points.
//
// Images, kernels and outputs are all handled alike: as a grid of samples, each a run of channels,
// with one small matrix [points, samples] for each axis. A kernel has a tile for each input
// channel.
#pragma once

#include "product.h"
#include "rows.h"

namespace capsjax {

constexpr Index kMostPoints = 10;
// Channels are transformed this many at a time, which keeps a half-done tile in the L1 cache.
constexpr Index kSlab = 64;

// Sample s of tile t lies at origin + t * advance + s * spacing. Outside [0, size) it is zero.
struct TiledAxis {
  Index size, step;  // the array's length, and the floats between neighbours
  Index tiles, origin, advance, spacing, samples, points;
  const float* matrix;  // [kMostPoints, kMostPoints]

  // How many tiles further on one can be that shares a sample.
  Index overlap() const { return std::min(tiles - 1, (samples - 1) * spacing / advance); }
};

struct Grid {
  float* data;
  Index count, step, channels;  // the number of images, the floats between them, a sample's length
  TiledAxis y, x;

  Index tiles() const { return count * y.tiles * x.tiles; }
  Index points() const { return y.points * x.points; }
  Index reach() const { return y.overlap() * x.tiles + x.overlap(); }
};

// The part of a tile that lies inside its array, for up to kSlab channels.
class Tile {
 public:
  Tile(const Grid& grid, Index number, Index channel, Index channels)
      : y_(grid.y, number / grid.x.tiles % grid.y.tiles),
        x_(grid.x, number % grid.x.tiles),
        channels_(channels),
        data_(grid.data) {
    if (!y_.count || !x_.count) y_.count = x_.count = 0;
    if (y_.count)
      data_ += number / grid.x.tiles / grid.y.tiles * grid.step + y_.at + x_.at + channel;
  }

  // Writes the channels at each point p to points + p * point_step.
  void to_points(float* points, Index point_step) const {
    alignas(64) float half[kMostPoints][kMostPoints][kSlab];
    for (Index x = 0; x < x_.count; ++x) {
      multiply(y_.points, channels_, y_.count, y_.matrix, data_ + x * x_.step, y_.step, half[0][x],
               kMostPoints * kSlab);
    }
    for (Index y = 0; y < y_.points; ++y) {
      multiply(x_.points, channels_, x_.count, x_.matrix, half[y][0], kSlab,
               points + y * x_.points * point_step, point_step);
    }
  }

  // The transpose of `to_points`.
  void from_points(const float* points, Index point_step, Write write) const {
    alignas(64) float half[kMostPoints][kMostPoints][kSlab];
    for (Index y = 0; y < y_.points; ++y) {
      multiply(x_.count, channels_, x_.points, x_.matrix.transposed(),
               points + y * x_.points * point_step, point_step, half[y][0], kSlab);
    }
    for (Index x = 0; x < x_.count; ++x) {
      multiply(y_.count, channels_, y_.points, y_.matrix.transposed(), half[0][x],
               kMostPoints * kSlab, data_ + x * x_.step, y_.step, write);
    }
  }

  template <typename Visit>
  void for_each_sample(Visit&& visit) const {
    for (Index y = 0; y < y_.count; ++y) {
      for (Index x = 0; x < x_.count; ++x) visit(data_ + y * y_.step + x * x_.step);
    }
  }

 private:
  struct Inside {
    Inside(const TiledAxis& axis, Index tile) {
      const Index start = axis.origin + tile * axis.advance;
      const Index first =
          std::min(axis.samples, divide_up(std::max<Index>(0, -start), axis.spacing));
      const Index end = divide_up(std::max<Index>(0, axis.size - start), axis.spacing);
      count = std::max<Index>(0, std::min(end, axis.samples) - first);
      points = axis.points;
      at = (start + first * axis.spacing) * axis.step;
      step = axis.spacing * axis.step;
      matrix = {axis.matrix + first, kMostPoints, 1};
    }

    Index count, points, at, step;
    Factor matrix;
  };

  Inside y_, x_;
  Index channels_;
  float* data_;
};

}  // namespace capsjax
