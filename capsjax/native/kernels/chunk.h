// One pass over a chunk of tiles, in a thread's own memory: the boxes, and their three products.
#pragma once

#include "convolution.h"

namespace capsjax {

class Chunk {
 public:
  // For up to `most_tiles` at a time.
  Chunk(Pass pass, Index most_tiles);

  // Turns to these tiles, and takes the thread's workspace for them.
  void start(Range tiles);

  // Calls visit(tile, its box of the images, its box of the outputs).
  template <typename Visit>
  void for_each_tile(Visit visit) const {
    for (Index k = 0; k < tiles_.size(); ++k) {
      visit(tiles_.first + k, images_ + k * pass.images.floats, outputs_ + k * pass.outputs.floats);
    }
  }

  // Has the products fetch this chunk's pixels of an array, or else the next one's. It may be null.
  void fetch(const float* array, Index size, bool of_next);

  // outputs = images × kernel
  void multiply_forward(const float* kernel);
  void multiply_by_prepared(const float* prepared);
  // d_kernel = imagesᵀ × d_outputs
  void multiply_for_kernel(float* d_kernel, bool adds);
  // d_images = d_outputs × kernelᵀ, in place of the images
  void multiply_for_images(const float* kernel);

  // Writes the pass's kernel at the points, in the order that `multiply_by_prepared` reads it.
  void prepare(const float* kernel, float* prepared);
  // How many floats of that belong to the first `features`.
  Index prepared_floats(Index features) const;

  const Pass pass;

 private:
  template <typename Make>
  void multiply_at_points(Index y, Range entries, Range features, Make make);
  void multiply_row(Index y, Range entries, Range features, const float* row, Index step);

  const Index depth_;                              // the entries in a block of the forward product
  const Table in_images_, in_outputs_, by_depth_;  // the places, and the entries in those blocks
  Range tiles_{};
  Index places_ = 0;
  float *images_ = nullptr, *outputs_ = nullptr, *block_ = nullptr;
  Fetcher near_, far_;
};

}  // namespace capsjax
