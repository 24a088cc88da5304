// The geometry that convolution.h describes.
#include "convolution.h"

namespace capsjax {
namespace {

// With fewer channels, a row of taps is taken as one, to fill the vectors.
constexpr Index kFewestChannelsApart = 32;

// Every sum of one entry of each, in the order of nested loops.
Table sums_of(const Table& outer, const Table& inner) {
  Table sums;
  sums.reserve(outer.size() * inner.size());
  for (Index first : outer) {
    for (Index second : inner) sums.push_back(first + second);
  }
  return sums;
}

// Steps of an odd number of cache lines do not crowd a cache's sets.
Index odd_lines(Index floats) {
  return (divide_up(floats, kFloatsInCacheLine) | 1) * kFloatsInCacheLine;
}

}  // namespace

Convolution::Convolution(const Call& call, const Shape& images, const Shape& kernel,
                         const Shape& outputs, const Array& matrices)
    : batch(images[0]), channels(images[4]), features(outputs[4]) {
  constexpr Index kMatrix = kMostPoints * kMostPoints;
  Index transformed = 0;
  for (int a : {kZ, kY, kX}) {
    // The stride, the padding and the tile; and for each segment, its first tap, the number of its
    // taps, and whether it is transformed.
    const Table given = call.list(std::array{"z", "y", "x"}[a]);
    require(given.size() >= 6 && given.size() % 3 == 0 && given[0] > 0 && given[2] > 0,
            "an axis needs a stride, a padding, a tile and segments");
    Axis& axis =
        axes[a] = {images[1 + a], kernel[a], outputs[1 + a], given[0], given[1], given[2], {}};
    for (std::size_t k = 3; k < given.size(); k += 3) {
      const Index first = given[k], taps = given[k + 1];
      const Index spacing = taps == axis.taps && taps > 1 ? 1 : axis.stride;
      const Index advance = axis.stride / spacing, window = (axis.tile - 1) * advance + taps;
      require(first >= 0 && taps > 0 && first + (taps - 1) * spacing < axis.taps,
              "a segment does not fit the kernel");
      axis.segments.push_back({first, taps, spacing, axis.tile, advance, window, {}});
      if (!given[k + 2]) continue;
      require(
          a != kZ && advance == 1 && taps > 1 && window <= kMostPoints && transformed < matrices[0],
          "a segment cannot be transformed");
      const float* three = matrices.data + 3 * kMatrix * transformed++;
      axis.segments.back().bases = {Basis(three, window, window),
                                    Basis(three + kMatrix, window, taps),
                                    Basis(three + 2 * kMatrix, window, axis.tile)};
    }
  }
}

Index Convolution::reach() const {
  Index reach = 0;
  for (const Axis& axis : axes) {
    const Index overlap =
        (axis.taps - 1 + (axis.tile - 1) * axis.stride) / (axis.tile * axis.stride);
    reach = reach * axis.tiles() + std::min(overlap, axis.tiles() - 1);
  }
  return reach;
}

Pass::Pass(const Convolution& sizes, std::array<const Segment*, 3> segments, Range channels,
           Range features)
    : sizes(sizes), channels(channels), features(features), segments_(segments) {
  const Segment &z = *segments[kZ], &y = *segments[kY], &x = *segments[kX];
  places = z.places() * y.places() * x.places();
  const bool joins = !is_transformed() && x.spacing == 1 && sizes.channels < kFewestChannelsApart;
  entries = channels.size() * (joins ? x.taps : 1);

  // A vector that is written at a row's end must stay in that row.
  const Index pixel = joins ? channels.size() : round_up(channels.size(), kLanes);
  const Index row = round_up(x.window * pixel + (joins ? kLanes : 0), kLanes);
  const Index slice = odd_lines(y.window * row);
  images = {{slice, row, pixel}, z.window * slice};

  // The points come last, so that the places are evenly spaced.
  Index step = round_up(features.size(), kLanes);
  for (int a : {kX, kY}) {
    if (segments[a]->bases) outputs.steps[a] = std::exchange(step, step * segments[a]->window);
  }
  if (step > 4 * kFloatsInCacheLine) step = odd_lines(step);
  for (int a : {kX, kY, kZ}) {
    if (!segments[a]->bases) outputs.steps[a] = std::exchange(step, step * segments[a]->tile);
  }
  outputs.floats = step;

  taps = kernel_taps = {0};
  Index kernel_step = sizes.axes[kZ].taps * sizes.axes[kY].taps * sizes.axes[kX].taps *
                      sizes.channels * sizes.features;
  for (int a : {kZ, kY, kX}) {
    const Segment& own = *segments[a];
    const Index count = a == kX && joins ? 1 : own.direct_taps();
    kernel_step /= sizes.axes[a].taps;
    taps = sums_of(taps, multiples(count, images.steps[a]));
    kernel_taps = sums_of(kernel_taps, multiples(count, own.spacing * kernel_step));
    for (Index& tap : kernel_taps) tap += own.first_tap * kernel_step;
  }
}

Window Pass::window_of_outputs(Index tile) const {
  Window window;
  for (int a : {kX, kY, kZ}) {
    const Axis& axis = sizes.axes[a];
    window.origin[a] = tile % axis.tiles() * axis.tile, tile /= axis.tiles();
    window.spacing[a] = 1, window.count[a] = axis.tile, window.sizes[a] = axis.outputs;
  }
  window.example = tile;
  return window;
}

Window Pass::window_of_images(Index tile) const {
  Window window = window_of_outputs(tile);
  for (int a : {kZ, kY, kX}) {
    const Axis& axis = sizes.axes[a];
    const Segment& own = *segments_[a];
    window.origin[a] = window.origin[a] * axis.stride + own.first_tap - axis.padding;
    window.spacing[a] = own.spacing, window.count[a] = own.window, window.sizes[a] = axis.size;
  }
  return window;
}

void Pass::transform_images(float* box, bool to_points) const {
  transform(box, images, channels.size(), &Segment::Bases::images, &Segment::window, to_points);
}

void Pass::transform_outputs(float* box, bool to_points) const {
  transform(box, outputs, features.size(), &Segment::Bases::outputs, &Segment::tile, to_points);
}

void Pass::transform(float* box, const Box& layout, Index length, Basis Segment::Bases::* basis,
                     Index Segment::* samples, bool to_points) const {
  const Segment &y = *segments_[kY], &x = *segments_[kX];
  const auto [slice, row, column] = layout.steps;
  for (Index z = 0; is_transformed() && z < segments_[kZ]->*samples; ++z, box += slice) {
    const Lines down{box, row, length, x.*samples, column};
    const Lines across{box, column, length, y.bases ? y.window : y.*samples, row};
    if (to_points && y.bases) (*y.bases.*basis).to_points(down);
    if (x.bases)
      to_points ? (*x.bases.*basis).to_points(across) : (*x.bases.*basis).from_points(across);
    if (!to_points && y.bases) (*y.bases.*basis).from_points(down);
  }
}

Table Pass::places_in_images(Index tiles) const {
  Table table = multiples(tiles, images.floats);
  for (int a : {kZ, kY, kX}) {
    const Segment& own = *segments_[a];
    table = sums_of(table, multiples(own.places(), own.advance * images.steps[a]));
  }
  return table;
}

Table Pass::entries_in_blocks(Index size) const {
  Table table;
  table.reserve(entries * taps.size());
  for (Index first = 0; first < entries; first += size) {
    for (Index tap : taps) {
      for (Index k = first; k < std::min(entries, first + size); ++k) table.push_back(tap + k);
    }
  }
  return table;
}

}  // namespace capsjax
