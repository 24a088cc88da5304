// The geometry of a convolution. capsjax/convolution has the method, and chooses the tiles.
//
//   images [N, Z, H, W, C]    kernel [z, h, w, C, O]    outputs [N, Z', H', W', O]
//
// The outputs are cut into *tiles*, and each axis of the kernel into *segments*. One segment of
// each axis makes a *pass*, and the passes add up. A pass copies a tile's window of the images into
// a *box* in the cache, and its outputs out of another. Along rows or columns, a segment may be
// *transformed* to Winograd's points. At each point the three arrays are then matrices:
//
//   images [places, taps × C]    kernel [taps × C, O]    outputs [places, O]
//
// Places and taps run over the axes that are not transformed. With none transformed, there is one
// point, and this is the direct convolution. Anything beyond the images is zero.
#pragma once

#include <array>
#include <optional>

#include "basis.h"
#include "call.h"
#include "product.h"

namespace capsjax {

constexpr int kZ = 0, kY = 1, kX = 2;
using Sides = std::array<Index, 3>;

struct Segment {
  Index first_tap, taps, spacing;  // of its taps, and of the samples in its window
  Index tile, advance, window;     // outputs, the samples from one to the next, and all samples
  struct Bases {
    Basis images, kernel, outputs;
  };
  std::optional<Bases> bases;

  Index points() const { return bases ? window : 1; }
  Index places() const { return bases ? 1 : tile; }
  Index direct_taps() const { return bases ? 1 : taps; }
};

struct Axis {
  Index size, taps, outputs, stride, padding, tile;
  std::vector<Segment> segments;

  Index tiles() const { return divide_up(outputs, tile); }
};

struct Convolution {
  // `matrices` has the three of each transformed segment, in order.
  Convolution(const Call& call, const Shape& images, const Shape& kernel, const Shape& outputs,
              const Array& matrices);

  Index tiles_in_example() const { return axes[kZ].tiles() * axes[kY].tiles() * axes[kX].tiles(); }
  Index tiles() const { return batch * tiles_in_example(); }
  // How many tiles further on one can be that shares a pixel of the images.
  Index reach() const;

  Index batch, channels, features;
  std::array<Axis, 3> axes;
};

// Some pixels of an array [N, Z, H, W, channels]. They may reach beyond it.
struct Window {
  Index example;
  Sides origin, spacing, count, sizes;
};

// The layout of a tile's pixels, or of their values at the points, in working memory.
struct Box {
  Sides steps;
  Index floats;
};

// A pass, for a task that has some of the channels and some of the features.
class Pass {
 public:
  Pass(const Convolution& sizes, std::array<const Segment*, 3> segments, Range channels,
       Range features);

  const Segment& operator[](int axis) const { return *segments_[axis]; }
  bool is_transformed() const { return segments_[kY]->bases || segments_[kX]->bases; }
  Window window_of_images(Index tile) const;
  Window window_of_outputs(Index tile) const;

  // Take one box of the images, or of the outputs, to the points or back.
  void transform_images(float* box, bool to_points) const;
  void transform_outputs(float* box, bool to_points) const;

  // Where in boxes of the images each place of `tiles` tiles starts.
  Table places_in_images(Index tiles) const;
  // From a place to each tap's entries, for one block of `size` entries after another.
  Table entries_in_blocks(Index size) const;

  const Convolution& sizes;
  const Range channels, features;
  Index places;
  Index entries;  // of a tap: its channels, or those of a whole row of taps if they are few
  Table taps, kernel_taps;  // where each one starts: from a place in a box, and in the kernel
  Box images, outputs;

 private:
  void transform(float* box, const Box& layout, Index length, Basis Segment::Bases::* basis,
                 Index Segment::* samples, bool to_points) const;

  std::array<const Segment*, 3> segments_;
};

}  // namespace capsjax
