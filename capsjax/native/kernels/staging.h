// Moves a convolution's tiles between its arrays and their boxes, with all else that is fused in:
//
//   outputs = relu(convolve(activation(images)) + bias + skip)      sums = Σ outputs, Σ outputs²
#pragma once

#include "channels.h"
#include "convolution.h"

namespace capsjax {

// A row of a window, as far as it is inside its array. Steps are from one pixel to the next.
struct Run {
  Index pixels, offset, step;
  float* box;
  Index box_step;
};

// Visits the runs of `window` in an array of `channels`. The rest of the box may be cleared.
template <typename Visit>
CAPSJAX_INLINE void for_each_run(const Window window, Index channels, float* box, const Box layout,
                                 Index cleared, Visit visit) {
  Range inside[3];
  for (int a : {kZ, kY, kX}) {
    const auto before = [&](Index edge) {
      const Index distance = std::max<Index>(edge - window.origin[a], 0), gap = window.spacing[a];
      return std::min(gap == 1 ? distance : divide_up(distance, gap), window.count[a]);
    };
    inside[a] = {before(0), before(window.sizes[a])};
  }
  const auto place = [&](int a, Index k) { return window.origin[a] + k * window.spacing[a]; };
  const Index step = layout.steps[kX];
  for (Index z = 0; z < window.count[kZ]; ++z) {
    for (Index y = 0; y < window.count[kY]; ++y) {
      float* row = box + z * layout.steps[kZ] + y * layout.steps[kY];
      const auto clear = [=](Index first, Index end) {
        for (Index x = first; cleared && x < end; ++x) {
          for (Index at = 0; at < cleared; at += kLanes) store(row + x * step + at, Vector{});
        }
      };
      const Range some = inside[kZ].holds(z) && inside[kY].holds(y) ? inside[kX] : Range{0, 0};
      const Index line = (window.example * window.sizes[kZ] + place(kZ, z)) * window.sizes[kY];
      const Index pixel = (line + place(kY, y)) * window.sizes[kX] + place(kX, some.first);
      clear(0, some.first);  // from left to right, as a vector may reach into the next pixel
      if (some.size()) {
        visit(Run{some.size(), pixel * channels, window.spacing[kX] * channels,
                  row + some.first * step, step});
      }
      clear(some.end, window.count[kX]);
    }
  }
}

// A call's first two inputs: the images, and their activation.
class Images {
 public:
  explicit Images(const Call& call)
      : array(call.input(0, {kAny, kAny, kAny, kAny, kAny})),
        activation(call, 1, array[4], "rectify_images") {}

  void read(const Pass& pass, Index tile, float* box) const {
    const Index count = pass.channels.size();
    const float* images = array.data + pass.channels.first;
    const Activation own = activation.from(pass.channels.first);
    const Vector floor = floor_of(own.rectifies);
    const auto copy = [=](const Run run) CAPSJAX_INLINED {
      const float* source = images + run.offset;
      if (own.does_nothing() && run.step == count && run.box_step == count) {
        return for_each_vector(run.pixels * count, [=](Index at, auto... lanes) {
          store(run.box + at, load(source + at, lanes...));
        });
      }
      for_each_slab({0, run.pixels}, count, [=](Range pixels, auto channels) CAPSJAX_INLINED {
        const auto factor = channels.read_or(own.factors, 1),
                   offset = channels.read_or(own.offsets, 0);
        for (Index k = pixels.first; k < pixels.end; ++k) {
          const auto value =
              (channels.read(source + k * run.step) * factor + offset).at_least(floor);
          float* target = run.box + k * run.box_step;
          run.box_step % kLanes ? channels.write(target, value)
                                : channels.whole().write(target, value);
        }
      });
    };
    for_each_run(pass.window_of_images(tile), array[4], box, pass.images, count, copy);
  }

  // Adds a box's gradient to `d_images`, and its share of that of the factors and offsets to
  // `sums`.
  void add_gradient(const Pass& pass, Index tile, float* box, float* d_images,
                    ChannelSums::Part sums) const {
    const Index first = pass.channels.first, count = pass.channels.size();
    const float* images = activation.does_nothing() ? nullptr : array.data + first;
    const Activation own = activation.from(first);
    const Vector floor = floor_of(own.rectifies);
    const auto add = [=](const Run run) CAPSJAX_INLINED {
      for_each_slab({0, run.pixels}, count, [=](Range pixels, auto channels) CAPSJAX_INLINED {
        const auto factor = channels.read_or(own.factors, 1),
                   offset = channels.read_or(own.offsets, 0);
        typename decltype(channels)::Values d_factor, d_offset;
        for (Index k = pixels.first; k < pixels.end; ++k) {
          const Index pixel = run.offset + k * run.step;
          auto gradient = channels.whole().read(run.box + k * run.box_step);
          if (images) {
            const auto value = channels.read(images + pixel);
            gradient = gradient.where_above(value * factor + offset, floor);
            d_factor = d_factor + gradient * value, d_offset = d_offset + gradient;
          }
          channels.add(d_images + first + pixel, gradient * factor);
        }
        if (images) sums.from(first).add(channels, d_factor, d_offset);
      });
    };
    for_each_run(pass.window_of_images(tile), array[4], box, pass.images, 0, add);
  }

  const Array array;
  const Activation activation;
};

struct Outputs {
  // The first pass replaces what is there, and the last finishes it.
  void write(const Pass& pass, Index tile, float* box, bool is_first, bool is_last,
             ChannelSums::Part sums) const {
    const Index first = pass.features.first, count = pass.features.size();
    float* const outputs = array.data;
    const float* earlier = is_first ? skip : outputs;
    const float* biases = is_last && bias ? bias + first : nullptr;
    const Vector floor = floor_of(is_last && rectifies);
    const auto copy = [=](const Run run) CAPSJAX_INLINED {
      for_each_slab({0, run.pixels}, count, [=](Range pixels, auto channels) CAPSJAX_INLINED {
        const auto own_bias = channels.read_or(biases, 0);
        typename decltype(channels)::Values sum, squares;
        for (Index k = pixels.first; k < pixels.end; ++k) {
          const Index pixel = run.offset + k * run.step + first;
          auto value = channels.whole().read(run.box + k * run.box_step) + own_bias;
          if (earlier) value = value + channels.read(earlier + pixel);
          value = value.at_least(floor);
          channels.write(outputs + pixel, value);
          sum = sum + value, squares = squares + value * value;
        }
        if (is_last) sums.from(first).add(channels, sum, squares);
      });
    };
    for_each_run(pass.window_of_outputs(tile), array[4], box, pass.outputs, 0, copy);
  }

  const Array array;
  const float *bias, *skip;
  const bool rectifies;
};

// The gradient of the bare convolution's outputs, from those of what was made of them.
struct OutputGradient {
  // Its sum, which is the bias's gradient, goes to `sums`.
  void read(const Pass& pass, Index tile, float* box, ChannelSums::Part sums) const {
    const Index count = d_outputs[4];
    const float *given = d_outputs.data, *values = outputs, *d_firsts = d_sums;
    const float* d_seconds = d_sums ? d_sums + count : nullptr;
    const Vector floor = floor_of(rectifies);
    const auto copy = [=](const Run run) CAPSJAX_INLINED {
      for_each_slab({0, run.pixels}, count, [=](Range pixels, auto channels) CAPSJAX_INLINED {
        const auto d_sum = channels.read_or(d_firsts, 0),
                   d_squares = channels.read_or(d_seconds, 0);
        const auto slope = d_squares + d_squares;
        typename decltype(channels)::Values total;
        for (Index k = pixels.first; k < pixels.end; ++k) {
          auto gradient = channels.read(given + run.offset + k * run.step);
          if (values) {
            const auto value = channels.read(values + run.offset + k * run.step);
            gradient = (gradient + d_sum + slope * value).where_above(value, floor);
          }
          channels.whole().write(run.box + k * run.box_step, gradient);
          total = total + gradient;
        }
        sums.add(channels, total, {});
      });
    };
    for_each_run(pass.window_of_outputs(tile), count, box, pass.outputs, count, copy);
  }

  const Array d_outputs;
  const float *outputs, *d_sums;  // the outputs are needed for ReLU, and for the sum of squares
  const bool rectifies;
};

}  // namespace capsjax
