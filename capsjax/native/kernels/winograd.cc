// Convolution by Winograd's algorithm. convolution.h has the arrays' layout, and
// in capsjax/convolution, tiling.py has the method and on_cpu.py the choice of tiles.
//
// Each pair of a row segment and a column segment of the kernel is a convolution of its own. At
// each of its points the three transformed arrays are matrices, of which two give the third:
//
//   images [tiles, C]    kernel [C, O]    outputs [tiles, O]
//
// They are made for a chunk of tiles and a block of the last axis at a time. Threads share the work
// in one of two ways:
//
// - With a small kernel the batch is cut into `parts`, and each thread takes whole parts in memory
//   of its own. Nothing then passes between the cores' caches.
// - Otherwise all the threads share each step of each chunk. The call's second output is their
//   working memory.
#include "convolution.h"
#include "tiles.h"

namespace capsjax {
namespace {

constexpr Index kMatrixSize = kMostPoints * kMostPoints;

// One segment of one axis, as each of the three arrays sees it.
struct Segment {
  Segment(const Axis& axis, Index tile, Index first_tap, Index taps, const float* matrices) {
    require(first_tap >= 0 && first_tap < axis.taps && taps >= 1 &&
                taps <= kMostPoints + 1 - tile && first_tap + (taps - 1) * axis.stride < axis.taps,
            "a segment does not fit the kernel");
    const Index points = tile + taps - 1, tiles = divide_up(axis.outputs, tile);
    const Index origin = first_tap - axis.padding, stride = axis.stride;
    images = {axis.size, 0, tiles, origin, tile * stride, stride, points, points, matrices};
    kernel = {axis.taps, 0, 1, first_tap, 1, stride, taps, points, matrices + kMatrixSize};
    outputs = {axis.outputs, 0, tiles, 0, tile, 1, tile, points, matrices + 2 * kMatrixSize};
  }

  TiledAxis images, kernel, outputs;
};

// Of an array [count, y, x, channels].
Grid image_grid(const Array& array, TiledAxis y, TiledAxis x) {
  x.step = array[3], y.step = x.size * x.step;
  return {array.data, array[0], y.size * y.step, array[3], y, x};
}

// Of an array [y, x, count, channels].
Grid kernel_grid(float* data, Index count, Index channels, TiledAxis y, TiledAxis x) {
  x.step = count * channels, y.step = x.size * x.step;
  return {data, count, channels, channels, y, x};
}

// A matrix at each point. Steps are an odd number of cache lines, so as not to crowd a cache's
// sets.
struct Points {
  static Index odd_lines(Index floats) {
    return (divide_up(floats, kFloatsInCacheLine) | 1) * kFloatsInCacheLine;
  }

  Points(Index rows, Index columns)
      : row_step(odd_lines(columns)), point_step(odd_lines(rows * row_step)) {}

  float* at(Index point, Index row = 0) const { return data + point * point_step + row * row_step; }

  float* data = nullptr;
  Index row_step, point_step;
};

// A piece of a grid: some tiles, and some of their channels.
struct Piece {
  Index tile, tiles, channel, channels;
};

// Some of a batch.
struct Examples {
  Index first, count;

  Array of(const Array& array) const {
    return {array.data + first * array[1] * array[2] * array[3],
            {count, array[1], array[2], array[3]}};
  }
};

class Winograd {
 public:
  // `depth` is the length of the axis that is never cut into blocks.
  Winograd(Call& call, const Convolution& sizes, int first_matrices, Index depth)
      : team_(&call.team()),
        rows_(segments_of(call, sizes.y, "row_tile", "row_segments", first_matrices)),
        columns_(segments_of(call, sizes.x, "column_tile", "column_segments", first_matrices + 1)),
        batch_(sizes.batch),
        parts_(call.option("parts", 1, batch_)),
        chunk_(call.option("chunk", 1)),
        block_(call.option("block", 1)),
        whole_(chunk_, depth),
        kernel_(depth, block_),
        blocked_(chunk_, block_),
        floats_at_point_(whole_.point_step + kernel_.point_step + blocked_.point_step) {
    for_each_pair([&](const Segment& y, const Segment& x, bool, bool) {
      points_ = std::max(points_, y.images.points * x.images.points);
    });
    if (parts_ == 1) use(call.output(1, {points_, floats_at_point_}).data);
  }

  Index parts() const { return parts_; }
  Team& team() const { return *team_; }

  // Calls work(winograd, examples, part) for each part of the batch.
  template <typename Work>
  void for_each_part(Work&& work) {
    if (parts_ == 1) return work(*this, Examples{0, batch_}, 0);
    team_->for_each(parts_, [&](Index part) {
      Team alone(1, nullptr);
      Winograd own = *this;
      own.team_ = &alone;
      own.use(workspace(points_ * floats_at_point_));
      const Index first = batch_ * part / parts_;
      work(own, Examples{first, batch_ * (part + 1) / parts_ - first}, part);
    });
  }

  // Calls visit(row segment, column segment, is first, is last).
  template <typename Visit>
  void for_each_pair(Visit&& visit) const {
    for (const Segment& y : rows_) {
      for (const Segment& x : columns_) {
        visit(y, x, &y == &rows_.front() && &x == &columns_.front(),
              &y == &rows_.back() && &x == &columns_.back());
      }
    }
  }

  // target = source × kernel. `finish` gets each tile of the target once it is written.
  template <typename Finish>
  void multiply_by_kernel(const Grid& source, const Grid& kernel, const Grid& target, Write write,
                          Finish&& finish) {
    for_each_piece(source, target.channels, [&](Piece piece) {
      to_points(kernel, {0, source.channels, piece.channel, piece.channels}, kernel_);
      multiply_at_points(source.points(), piece.tiles, piece.channels, source.channels, false,
                         kernel_, blocked_);
      from_points(blocked_, target, piece, write, finish);
    });
  }

  // d_kernel = imagesᵀ × d_outputs
  void correlate(const Grid& images, const Grid& d_outputs, const Grid& d_kernel) {
    for_each_piece(images, d_outputs.channels, [&](Piece piece) {
      to_points(d_outputs, piece, blocked_);
      multiply_at_points(images.points(), images.channels, piece.channels, piece.tiles, true,
                         blocked_, kernel_);
      from_points(kernel_, d_kernel, {0, images.channels, piece.channel, piece.channels},
                  piece.tile ? Write::kAdd : Write::kReplace, [](auto&&...) {});
    });
  }

 private:
  static constexpr Index kTilesInTask = 4, kRunsForThread = 5;
  // The transforms amplify the rounding of these sums, which grows with their length.
  static constexpr Index kLongestSum = 128;

  static std::vector<Segment> segments_of(const Call& call, const Axis& axis, const char* tile,
                                          const char* name, int position) {
    const std::vector<Index> pairs = call.list(name);  // of a first tap and a number of taps
    const Index count = pairs.size() / 2, outputs = call.option(tile, 1, kMostPoints);
    const float* matrices = call.input(position, {count, 3, kMostPoints, kMostPoints}).data;
    std::vector<Segment> segments;
    for (Index k = 0; k < count; ++k) {
      segments.emplace_back(axis, outputs, pairs[2 * k], pairs[2 * k + 1],
                            matrices + 3 * k * kMatrixSize);
    }
    return segments;
  }

  void use(float* memory) {
    whole_.data = memory;
    kernel_.data = whole_.at(points_);
    blocked_.data = kernel_.at(points_);
  }

  // Transforms each chunk of `source`, and visits it with each block of the other `channels`.
  template <typename Visit>
  void for_each_piece(const Grid& source, Index channels, Visit&& visit) {
    for (Index tile = 0; tile < source.tiles(); tile += chunk_) {
      const Index tiles = std::min(chunk_, source.tiles() - tile);
      to_points(source, {tile, tiles, 0, source.channels}, whole_);
      for (Index channel = 0; channel < channels; channel += block_) {
        visit(Piece{tile, tiles, channel, std::min(block_, channels - channel)});
      }
    }
  }

  // result = whole_ × right at each point, with whole_ transposed if so asked.
  void multiply_at_points(Index points, Index rows, Index columns, Index depth, bool transposed,
                          const Points& right, const Points& result) {
    const auto multiply_at = [&](Index point, Index next) {
      const Factor stored{whole_.at(point), whole_.row_step, 1};
      const Factor left = transposed ? stored.transposed() : stored;
      for (Index k = 0; k < depth; k += kLongestSum) {
        const Index count = std::min(kLongestSum, depth - k);
        const Upcoming share{whole_.at(next) + whole_.point_step * k / depth, right.at(next, k),
                             whole_.point_step * count / depth, count * right.row_step};
        multiply(rows, columns, count, left.from(0, k), right.at(point, k), right.row_step,
                 result.at(point), result.row_step, k ? Write::kAdd : Write::kReplace, share);
      }
    };
    // Each thread takes runs of points, so as to know which one to fetch next.
    const Index runs = std::min(points, kRunsForThread * team_->threads());
    team_->for_each(runs, [&](Index run) {
      const Index end = points * (run + 1) / runs;
      for (Index point = points * run / runs; point < end; ++point) {
        multiply_at(point, std::min(point + 1, end - 1));
      }
    });
  }

  void to_points(const Grid& grid, Piece piece, const Points& points) {
    team_->for_each(divide_up(piece.tiles, kTilesInTask), [&](Index task) {
      const Index end = std::min(piece.tiles, (task + 1) * kTilesInTask);
      for (Index row = task * kTilesInTask; row < end; ++row) {
        for (Index column = 0; column < piece.channels; column += kSlab) {
          const Index count = std::min(kSlab, piece.channels - column);
          const Tile tile(grid, piece.tile + row, piece.channel + column, count);
          tile.to_points(points.at(0, row) + column, points.point_step);
        }
      }
    });
  }

  template <typename Finish>
  void from_points(const Points& points, const Grid& grid, Piece piece, Write write,
                   Finish&& finish) {
    const Index slabs = divide_up(piece.channels, kSlab);
    for_each_band(*team_, piece.tiles, grid.reach(), kTilesInTask, slabs,
                  [&](Index first, Index end, Index slab) {
                    const Index column = slab * kSlab,
                                count = std::min(kSlab, piece.channels - column);
                    for (Index row = first; row < end; ++row) {
                      const Tile tile(grid, piece.tile + row, piece.channel + column, count);
                      tile.from_points(points.at(0, row) + column, points.point_step, write);
                      finish(tile, piece.channel + column, count);
                    }
                  });
  }

  Team* team_;
  const std::vector<Segment> rows_, columns_;
  const Index batch_, parts_, chunk_, block_;
  Points whole_, kernel_, blocked_;  // [chunk, depth], [depth, block] and [chunk, block]
  const Index floats_at_point_;
  Index points_ = 0;
};

}  // namespace

// (images, kernel, bias, row matrices, column matrices) -> outputs, working memory
void winograd_outputs(Call& call) {
  const ForOutputs arrays(call);
  const Convolution& sizes = arrays.sizes;
  Winograd(call, sizes, 3, sizes.channels).for_each_part([&](Winograd& own, Examples some, Index) {
    own.for_each_pair([&](const Segment& y, const Segment& x, bool is_first, bool is_last) {
      const auto finish = [&](const Tile& tile, Index feature, Index count) {
        if (is_last) tile.for_each_sample([&](float* run) { arrays.finish(run, feature, count); });
      };
      own.multiply_by_kernel(
          image_grid(some.of(arrays.images), y.images, x.images),
          kernel_grid(arrays.kernel.data, sizes.channels, sizes.features, y.kernel, x.kernel),
          image_grid(some.of(arrays.outputs), y.outputs, x.outputs),
          is_first ? Write::kReplace : Write::kAdd, finish);
    });
  });
}

// (d_outputs, kernel, row matrices, column matrices) -> d_images, working memory
void winograd_image_gradient(Call& call) {
  const ForImageGradient arrays(call);
  const Convolution& sizes = arrays.sizes;
  Winograd(call, sizes, 2, sizes.features).for_each_part([&](Winograd& own, Examples some, Index) {
    clear(own.team(), some.of(arrays.d_images));
    own.for_each_pair([&](const Segment& y, const Segment& x, bool, bool) {
      own.multiply_by_kernel(image_grid(some.of(arrays.d_outputs), y.outputs, x.outputs),
                             image_grid(arrays.kernel, y.kernel, x.kernel),
                             image_grid(some.of(arrays.d_images), y.images, x.images), Write::kAdd,
                             [](auto&&...) {});
    });
  });
}

// (images, d_outputs, row matrices, column matrices) -> d_kernel, working memory
void winograd_kernel_gradient(Call& call) {
  const ForKernelGradient arrays(call);
  const Convolution& sizes = arrays.sizes;
  Winograd winograd(call, sizes, 2, sizes.channels);
  require(arrays.d_kernel[0] == winograd.parts(), "each part needs a gradient of its own");
  winograd.for_each_part([&](Winograd& own, Examples some, Index part) {
    const Index kernel_size = sizes.y.taps * sizes.x.taps * sizes.channels * sizes.features;
    float* d_kernel = arrays.d_kernel.data + part * kernel_size;
    own.for_each_pair([&](const Segment& y, const Segment& x, bool, bool) {
      own.correlate(image_grid(some.of(arrays.images), y.images, x.images),
                    image_grid(some.of(arrays.d_outputs), y.outputs, x.outputs),
                    kernel_grid(d_kernel, sizes.channels, sizes.features, y.kernel, x.kernel));
    });
  });
}

}  // namespace capsjax
