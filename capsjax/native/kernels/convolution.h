// What both methods of convolution share.
//
//   images [N, H, W, C]    kernel [h, w, C, O]    outputs [N, H', W', O]    bias [O]
//
// The options give the stride of each axis, and the zeros before it. Anything beyond the image is
// zero, so the outputs may have any size. The image gradient takes the kernel as [O, h, w, C].
#pragma once

#include "call.h"
#include "rows.h"

namespace capsjax {

struct Axis {
  Index size, taps, outputs, stride, padding;
};

struct Convolution {
  // `taps` is any array whose first two axes are the kernel's.
  Convolution(const Call& call, const Array& images, const Shape& taps, const Array& outputs)
      : batch(images[0]),
        channels(images[3]),
        features(outputs[3]),
        y{images[1], taps[0], outputs[1], call.option("row_stride", 1), call.option("top", 0)},
        x{images[2], taps[1], outputs[2], call.option("column_stride", 1), call.option("left", 0)} {
  }

  Index batch, channels, features;
  Axis y, x;
};

// The arrays of each of the three calls, checked against each other.
struct ForOutputs {
  explicit ForOutputs(const Call& call)
      : images(call.input(0, {kAny, kAny, kAny, kAny})),
        kernel(call.input(1, {kAny, kAny, images[3], kAny})),
        outputs(call.output(0, {images[0], kAny, kAny, kernel[3]})),
        bias(call.optional_input(2, {kernel[3]}).data),
        rectify(call.option("rectify", 0, 1)),
        sizes(call, images, kernel.shape, outputs) {}

  // Adds the bias to a run of one pixel's outputs, and applies ReLU, as far as these are asked for.
  void finish(float* run, Index first_feature, Index count) const {
    if (!bias && !rectify) return;
    for_each_vector(count, [&](Index at, auto... lanes) {
      Vector value = load(run + at, lanes...);
      if (bias) value += load(bias + first_feature + at, lanes...);
      store(run + at, rectify ? larger(Vector{}, value) : value, lanes...);
    });
  }

  const Array images, kernel, outputs;
  const float* bias;
  const bool rectify;
  const Convolution sizes;
};

struct ForImageGradient {
  explicit ForImageGradient(Call& call)
      : d_outputs(call.input(0, {kAny, kAny, kAny, kAny})),
        kernel(call.input(1, {d_outputs[3], kAny, kAny, kAny})),
        d_images(call.output(0, {d_outputs[0], kAny, kAny, kernel[3]})),
        sizes(call, d_images, {kernel[1], kernel[2]}, d_outputs) {}

  const Array d_outputs, kernel, d_images;
  const Convolution sizes;
};

// Its result is in parts, [parts, h, w, C, O], that add up to the gradient.
struct ForKernelGradient {
  explicit ForKernelGradient(const Call& call)
      : images(call.input(0, {kAny, kAny, kAny, kAny})),
        d_outputs(call.input(1, {images[0], kAny, kAny, kAny})),
        d_kernel(call.output(0, {kAny, kAny, kAny, images[3], d_outputs[3]})),
        sizes(call, images, {d_kernel[1], d_kernel[2]}, d_outputs) {}

  const Array images, d_outputs, d_kernel;
  const Convolution sizes;
};

inline void clear(Team& team, const Array& array) {
  const Index piece = 1 << 16;
  Index size = 1;
  for (Index length : array.shape) size *= length;
  team.for_each(divide_up(size, piece), [&](Index k) {
    std::fill_n(array.data + k * piece, std::min(piece, size - k * piece), 0.0f);
  });
}

// Calls task(first, end, copy) on bands of [0, count), for each of `copies`. Items that are up to
// `reach` apart may add to the same place, so the even bands go first, and then the odd ones.
template <typename Task>
void for_each_band(Team& team, Index count, Index reach, Index least, Index copies, Task&& task) {
  const Index length = std::max(reach, least), bands = divide_up(count, length);
  const Index colours = reach ? 2 : 1;
  for (Index colour = 0; colour < colours; ++colour) {
    team.for_each(divide_up(bands - colour, colours) * copies, [&](Index number) {
      const Index first = (number / copies * colours + colour) * length;
      task(first, std::min(count, first + length), number % copies);
    });
  }
}

}  // namespace capsjax
