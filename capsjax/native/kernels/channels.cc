// The passes over feature maps that no convolution can take along. Maps are [pixels, C], except in
// pooling. An `affine` [2, C] and `rectify` are an `Activation`.
#include "channels.h"

namespace capsjax {
namespace {

constexpr Index kMostParts = 16, kFewestFloatsInPart = 1 << 14;

// Calls work(rows, sums) for parts of an array's rows, and writes the sums to any `totals`.
template <typename Work>
void for_each_part(Call& call, const Array& maps, float* totals, Work work) {
  const Index rows = maps[0], most = std::min(rows, kMostParts);
  const Index parts = std::clamp<Index>(maps.size() / kFewestFloatsInPart, 1, most);
  ChannelSums sums(parts, maps.shape.back());
  call.team().for_each(parts, [&](Index part) { work(part_of(rows, parts, part), sums[part]); });
  sums.write(totals);
}

// Calls visit(offsets of some pixels, channels, sums) for all of the maps.
template <typename Visit>
void for_each_slab_of(Call& call, const Array& maps, float* totals, Visit visit) {
  const Index step = maps[1];
  for_each_part(call, maps, totals, [&](Range all, ChannelSums::Part sums) {
    for_each_slab(all, step, [=](Range pixels, auto channels) CAPSJAX_INLINED {
      visit(Range{pixels.first * step, pixels.end * step}, channels, sums);
    });
  });
}

// Maps [N, H, W, C], and square windows that are clipped to them.
struct Pooling {
  Pooling(const Call& call, const Array& maps, const Array& pooled)
      : activation(call, 1, maps[3], "rectify"),
        side(call.option("side", 1)),
        stride(call.option("stride", 1)),
        padding(call.option("padding", 0, side - 1)),
        height(maps[1]),
        width(maps[2]),
        step(maps[3]),
        rows(pooled[1]),
        columns(pooled[2]) {
    require(window(rows - 1, height).size() > 0 && window(columns - 1, width).size() > 0,
            "a window lies outside the maps");
  }

  Range window(Index output, Index size) const {
    const Index first = output * stride - padding;
    return {std::max<Index>(first, 0), std::min(first + side, size)};
  }

  // Calls visit(offset of the pooled pixel, channels, for_each_pixel) for a row of windows. That in
  // turn calls its argument with the offset of each pixel in the window.
  template <typename Visit>
  CAPSJAX_INLINE void for_each_window(Index example, Index row, Visit visit) const {
    const Pooling own = *this;
    const Range down = own.window(row, own.height);
    for_each_slab({0, own.columns}, own.step, [=](Range some, auto channels) CAPSJAX_INLINED {
      for (Index column = some.first; column < some.end; ++column) {
        const Range across = own.window(column, own.width);
        const auto for_each_pixel = [=](auto each) CAPSJAX_INLINED {
          for (Index y = down.first; y < down.end; ++y) {
            const Index line = (example * own.height + y) * own.width;
            for (Index x = across.first; x < across.end; ++x) each((line + x) * own.step);
          }
        };
        visit(((example * own.rows + row) * own.columns + column) * own.step, channels,
              for_each_pixel);
      }
    });
  }

  const Activation activation;
  const Index side, stride, padding, height, width, step, rows, columns;
};

}  // namespace

// maps -> Σ x and Σ x²
void channel_sums(Call& call) {
  const Array maps = call.input(0, {kAny, kAny});
  const float* x = maps.data;
  const Index step = maps[1];
  float* totals = call.output(0, {2, step}).data;
  for_each_slab_of(call, maps, totals, [=](Range pixels, auto channels, auto sums) CAPSJAX_INLINED {
    typename decltype(channels)::Values sum, squares;
    for (Index at = pixels.first; at < pixels.end; at += step) {
      const auto value = channels.read_on(x + at, step);
      sum = sum + value, squares = squares + value * value;
    }
    sums.add(channels, sum, squares);
  });
}

// (maps, affine, skip) -> relu(maps · factor + offset + skip)
void activate(Call& call) {
  const Array maps = call.input(0, {kAny, kAny});
  const Index step = maps[1];
  const Activation own(call, 1, step, "rectify");
  const float *x = maps.data, *skip = call.optional_input(2, maps.shape).data;
  float* outputs = call.output(0, maps.shape).data;
  const Vector floor = floor_of(own.rectifies);
  for_each_slab_of(call, maps, nullptr, [=](Range pixels, auto channels, auto) CAPSJAX_INLINED {
    const auto factor = channels.read_or(own.factors, 1), offset = channels.read_or(own.offsets, 0);
    for (Index at = pixels.first; at < pixels.end; at += step) {
      auto value = channels.read_on(x + at, step) * factor + offset;
      if (skip) value = value + channels.read_on(skip + at, step);
      channels.write(outputs + at, value.at_least(floor));
    }
  });
}

// (maps, affine, outputs, d_outputs) -> d_maps, d_affine, d_skip
// Only with a skip are the outputs needed to tell where ReLU let the gradient through.
void activate_backward(Call& call) {
  const Array maps = call.input(0, {kAny, kAny});
  const Index step = maps[1];
  const Activation own(call, 1, step, "rectify");
  const float *x = maps.data, *outputs = call.optional_input(2, maps.shape).data;
  const float* d_outputs = call.input(3, maps.shape).data;
  float *d_maps = call.output(0, maps.shape).data, *d_affine = call.output(1, {2, step}).data;
  float* d_skip = outputs ? call.output(2, maps.shape).data : nullptr;
  const Vector floor = floor_of(own.rectifies);
  for_each_slab_of(
      call, maps, d_affine, [=](Range pixels, auto channels, auto sums) CAPSJAX_INLINED {
        const auto factor = channels.read_or(own.factors, 1),
                   offset = channels.read_or(own.offsets, 0);
        typename decltype(channels)::Values d_factor, d_offset;
        for (Index at = pixels.first; at < pixels.end; at += step) {
          const auto value = channels.read_on(x + at, step);
          const auto output =
              outputs ? channels.read_on(outputs + at, step) : value * factor + offset;
          const auto gradient = channels.read_on(d_outputs + at, step).where_above(output, floor);
          if (d_skip) channels.write(d_skip + at, gradient);
          channels.write(d_maps + at, gradient * factor);
          d_factor = d_factor + gradient * value, d_offset = d_offset + gradient;
        }
        sums.add(channels, d_factor, d_offset);
      });
}

// (maps, affine) -> the largest activation in each window
void max_pool(Call& call) {
  const Array maps = call.input(0, {kAny, kAny, kAny, kAny});
  const Array results = call.output(0, {maps[0], kAny, kAny, maps[3]});
  const Pooling pooling(call, maps, results);
  const Activation own = pooling.activation;
  const float* x = maps.data;
  float* pooled = results.data;
  const Index ahead = pooling.stride * pooling.step;
  const Vector floor = floor_of(own.rectifies);
  const auto keep_nan = [](Vector most, Vector y) { return y != y ? y : larger(y, most); };
  call.team().for_each(maps[0], [&](Index example) {
    for (Index row = 0; row < pooling.rows; ++row) {
      pooling.for_each_window(
          example, row, [=](Index at, auto channels, auto pixels) CAPSJAX_INLINED {
            const auto factor = channels.read_or(own.factors, 1),
                       offset = channels.read_or(own.offsets, 0);
            auto largest = factor.map([=](Vector) { return floor; });
            pixels([&](Index pixel) CAPSJAX_INLINED {
              largest = largest.map(keep_nan, channels.read_on(x + pixel, ahead) * factor + offset);
            });
            channels.write(pooled + at, largest);
          });
    }
  });
}

// (maps, affine, pooled, d_pooled) -> d_maps, d_affine. The first of equals takes the gradient.
void max_pool_backward(Call& call) {
  const Array maps = call.input(0, {kAny, kAny, kAny, kAny});
  const Array results = call.input(2, {maps[0], kAny, kAny, maps[3]});
  const Pooling pooling(call, maps, results);
  const Activation own = pooling.activation;
  const float *x = maps.data, *pooled = results.data, *d_pooled = call.input(3, results.shape).data;
  float *d_maps = call.output(0, maps.shape).data, *d_affine = call.output(1, {2, maps[3]}).data;
  const Index ahead = pooling.stride * pooling.step;
  const Vector floor = floor_of(own.rectifies);
  const auto where_equal = [](Vector g, Vector y, Vector most) { return y == most ? g : Vector{}; };
  const auto unless_equal = [](Vector g, Vector y, Vector most) {
    return y == most ? Vector{} : g;
  };
  const Index size = maps.size() / maps[0];
  for_each_part(call, maps, d_affine, [&](Range examples, ChannelSums::Part sums) {
    for (Index n = examples.first; n < examples.end; ++n) {
      float *const start = d_maps + n * size, *cleared = start;
      for (Index row = 0; row < pooling.rows; ++row) {
        // Rows are cleared as they come to be needed, and so are still in the cache.
        const Index end = row + 1 < pooling.rows ? pooling.window(row, maps[1]).end : maps[1];
        cleared = std::fill_n(cleared, start + end * (size / maps[1]) - cleared, 0.0f);
        pooling.for_each_window(n, row, [=](Index at, auto channels, auto pixels) CAPSJAX_INLINED {
          const auto factor = channels.read_or(own.factors, 1),
                     offset = channels.read_or(own.offsets, 0);
          const auto largest = channels.read(pooled + at);
          const auto gradient = channels.read(d_pooled + at).where_above(largest, floor);
          auto left = gradient;
          typename decltype(channels)::Values d_factor;
          pixels([&](Index pixel) CAPSJAX_INLINED {
            const auto given = channels.read_on(x + pixel, ahead), value = given * factor + offset;
            const auto taken = left.map(where_equal, value, largest);
            left = left.map(unless_equal, value, largest);
            d_factor = d_factor + taken * given;
            channels.add(d_maps + pixel, taken * factor);
          });
          sums.add(channels, d_factor, gradient);
        });
      }
    }
  });
}

}  // namespace capsjax
