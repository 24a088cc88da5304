#include "chunk.h"

#include "schedule.h"
#include "weights.h"

namespace capsjax {
namespace {

constexpr Index kWidth = 64;  // the columns of a block of the kernel
// The transforms amplify the rounding of a product's sums, which grows with their length.
constexpr Index kLongestTransformedSum = 128, kLongestSum = 384;
// With more floats than the first, boxes must be fetched from the shared cache. Fetching more than
// the second into it would only push others out.
constexpr Index kMostCachedFloats = 1 << 20, kMostFetchedFloats = 1 << 18;

// How many of `count` entries or features a block has, if its sums run over `taps` of each.
Index depth_of_block(const Pass& pass, Index count, Index taps) {
  const Index most = (pass.is_transformed() ? kLongestTransformedSum : kLongestSum) / taps;
  return round_up(divide_up(count, divide_up(count, std::max<Index>(most, 32))), 16);
}

Index features_in_block(const Pass& pass) { return depth_of_block(pass, pass.features.size(), 1); }

// The block after this one. They start again at 0 after `end`.
Range after(Range block, Index end) {
  const Index first = block.end < end ? block.end : 0;
  return {first, std::min(end, first + block.size())};
}

}  // namespace

Chunk::Chunk(Pass given, Index most_tiles)
    : pass(std::move(given)),
      depth_(depth_of_block(pass, pass.entries, pass.taps.size())),
      in_images_(pass.places_in_images(most_tiles)),
      in_outputs_(multiples(most_tiles * pass.places, pass.outputs.floats / pass.places)),
      by_depth_(pass.entries_in_blocks(depth_)) {}

void Chunk::start(Range tiles) {
  tiles_ = tiles, places_ = tiles.size() * pass.places;
  const Range wide{0, kWidth}, features{0, features_in_block(pass)};
  const Index for_block = std::max(KernelBlock(pass, {0, depth_}, wide, false).floats(),
                                   KernelBlock(pass, wide, features, false).floats());
  const Index for_images = tiles.size() * pass.images.floats;
  const Index for_outputs = round_up(tiles.size() * pass.outputs.floats, kFloatsInCacheLine);
  images_ = workspace(for_images + for_outputs + for_block);
  outputs_ = images_ + for_images, block_ = outputs_ + for_outputs;
  far_.clear();
}

void Chunk::fetch(const float* array, Index size, bool of_next) {
  // Tiles go through an array roughly in order. A whole row of them, or a slab, is begun at once.
  const auto& [z, y, x] = pass.sizes.axes;
  const Index all = pass.sizes.tiles();
  const Index ahead =
      (z.tile > 1 ? y.tiles() * x.tiles() : x.tiles() - 1) + of_next * tiles_.size();
  const auto at = [&](Index tile) { return Index(1.0 * std::min(tile + ahead, all) / all * size); };
  const Index first = at(tiles_.first), length = at(tiles_.end) - first;
  if (array && length <= kMostFetchedFloats) far_.add(array + first, length);
}

// Multiplies make(images, outputs, x) at each point of a row. The outputs start at these features.
template <typename Make>
void Chunk::multiply_at_points(Index y, Range entries, Range features, Make make) {
  const Box &inward = pass.images, &outward = pass.outputs;
  const bool is_uncached = pass[kY].bases && pass[kX].bases && block_ - images_ > kMostCachedFloats;
  float* images = images_ + y * inward.steps[kY];
  float* outputs = outputs_ + y * outward.steps[kY] + features.first - pass.features.first;
  for (Index x = 0; x < pass[kX].points(); ++x) {
    const Product product = make(images, outputs, x);
    images += inward.steps[kX], outputs += outward.steps[kX];
    if (is_uncached) {
      near_.clear();
      near_.add(images + entries.first, entries.size(), tiles_.size() * pass[kZ].window,
                inward.steps[kZ]);
      near_.add(outputs, features.size(), places_, outward.floats / pass.places);
    }
    multiply(product, is_uncached ? &near_ : nullptr, &far_);
  }
}

// The forward products of a row of points, whose matrices of the kernel are `step` apart.
void Chunk::multiply_row(Index y, Range entries, Range features, const float* row, Index step) {
  const Index taps = pass.taps.size(), width = round_up(features.size(), kLanes);
  const Write write = entries.first ? Write::kAdd : Write::kReplace;
  multiply_at_points(y, entries, features, [&](float* images, float* outputs, Index x) {
    return Product{places_,
                   width,
                   taps * entries.size(),
                   {images, in_images_.data(), &by_depth_[taps * entries.first]},
                   {row + x * step, width},
                   {outputs, in_outputs_.data(), write}};
  });
}

void Chunk::multiply_forward(const float* kernel) {
  for_each_block(pass.features, kWidth, [&](Range features) {
    for_each_block({0, pass.entries}, depth_, [&](Range entries) {
      const KernelBlock block(pass, entries, features, false);
      block.read(kernel, block_);
      const Range next = after(entries, pass.entries);
      const Range its_features = next.first ? features : after(features, pass.features.end);
      KernelBlock(pass, next, its_features, false).fetch(kernel, far_);
      for (Index y = 0; y < pass[kY].points(); ++y) {
        multiply_row(y, entries, features, block.row_to_points(block_, y), block.step);
      }
    });
  });
}

Index Chunk::prepared_floats(Index features) const {
  const Index points = pass[kY].points() * pass[kX].points();
  return points * pass.taps.size() * pass.entries * round_up(features, kLanes);
}

void Chunk::prepare(const float* kernel, float* prepared) {
  for_each_block(pass.features, kChannelsInUnit, [&](Range features) {
    for_each_block({0, pass.entries}, depth_, [&](Range entries) {
      const KernelBlock block(pass, entries, features, false);
      block.read(kernel, block_);
      for (Index y = 0; y < pass[kY].points(); ++y) {
        const float* row = block.row_to_points(block_, y);
        for (Index x = 0; x < pass[kX].points(); ++x) {
          prepared = std::copy_n(row + x * block.step, block.matrix, prepared);
        }
      }
    });
  });
}

void Chunk::multiply_by_prepared(const float* prepared) {
  prepared += prepared_floats(pass.features.first);
  for_each_block(pass.features, kChannelsInUnit, [&](Range features) {
    for_each_block({0, pass.entries}, depth_, [&](Range entries) {
      const Index matrix = KernelBlock(pass, entries, features, false).matrix;
      for (Index y = 0; y < pass[kY].points(); ++y, prepared += pass[kX].points() * matrix) {
        multiply_row(y, entries, features, prepared, matrix);
      }
    });
  });
}

void Chunk::multiply_for_kernel(float* d_kernel, bool adds) {
  const Index taps = pass.taps.size();
  const Table by_width = pass.entries_in_blocks(kWidth);
  for_each_block(pass.features, features_in_block(pass), [&](Range features) {
    const Table in_block = multiples(taps * kWidth, round_up(features.size(), kLanes));
    for_each_block({0, pass.entries}, kWidth, [&](Range entries) {
      const KernelBlock block(pass, entries, features, false);
      block.fetch(d_kernel, far_);
      for (Index y = 0; y < pass[kY].points(); ++y) {
        multiply_at_points(y, entries, features, [&](float* images, float* outputs, Index x) {
          return Product{taps * entries.size(),
                         block.width,
                         places_,
                         {images, &by_width[taps * entries.first], in_images_.data()},
                         {outputs, pass.outputs.floats / pass.places},
                         {block.row(block_, y) + x * block.step, in_block.data(), Write::kReplace}};
        });
        block.row_from_points(block_, y);
      }
      block.write(block_, d_kernel, adds);
    });
  });
}

void Chunk::multiply_for_images(const float* kernel) {
  const Table depths = multiples(features_in_block(pass), 1);
  const bool overlap =
      pass.taps.size() > 1 || pass.entries > pass.channels.size() || pass.images.steps[kX] % kLanes;
  if (overlap) std::fill(images_, outputs_, 0.0f);
  for_each_block({0, pass.entries}, kWidth, [&](Range entries) {
    for_each_block(pass.features, depths.size(), [&](Range features) {
      const KernelBlock block(pass, entries, features, true);
      block.read(kernel, block_);
      const Range next = after(features, pass.features.end);
      const Range its_entries = next.first ? entries : after(entries, pass.entries);
      KernelBlock(pass, its_entries, next, true).fetch(kernel, far_);
      const Write write = overlap || features.first ? Write::kAdd : Write::kReplace;
      for (Index y = 0; y < pass[kY].points(); ++y) {
        const float* row = block.row_to_points(block_, y);
        for (Index tap : pass.taps) {
          multiply_at_points(y, entries, features, [&](float* images, float* outputs, Index x) {
            return Product{places_,
                           block.width,
                           features.size(),
                           {outputs, in_outputs_.data(), depths.data()},
                           {row + x * block.step, block.width},
                           {images + tap + entries.first, in_images_.data(), write}};
          });
          row += block.rows * block.width;
        }
      }
    });
  });
}

}  // namespace capsjax
