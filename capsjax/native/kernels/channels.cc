// Passes over feature maps [N, H, W, C] that end in sums for each channel. The sums are returned in
// parts, [parts, sums, C], each over a range of the pixels.
#include "call.h"
#include "rows.h"

namespace capsjax {
namespace {

template <int Sums>
struct Terms {
  Vector values[Sums];
};

// `terms(offset, lanes...)` gives a vector of each sum's terms. The call's first output gets them.
template <int Sums, typename Make>
void sum_channels(Call& call, const Array& maps, Make terms) {
  const Index pixels = maps[0] * maps[1] * maps[2], channels = maps[3];
  const Array result = call.output(0, {kAny, Sums, channels});
  const Index parts = result[0], step = round_up(channels, kLanes);
  call.team().for_each(parts, [=](Index part) {
    float* sums = workspace(Sums * step);
    std::fill_n(sums, Sums * step, 0.0f);
    for (Index pixel = pixels * part / parts; pixel < pixels * (part + 1) / parts; ++pixel) {
      for_each_vector(channels, [=](Index at, auto... lanes) {
        const auto each = terms(pixel * channels + at, lanes...);
        for (int k = 0; k < Sums; ++k)
          store(sums + k * step + at, load(sums + k * step + at) + each.values[k]);
      });
    }
    for (int k = 0; k < Sums; ++k) {
      std::copy_n(sums + k * step, channels, result.data + (part * Sums + k) * channels);
    }
  });
}

}  // namespace

// (a, b) -> Σ a and Σ a b
void channel_sums(Call& call) {
  const Array first = call.input(0, {kAny, kAny, kAny, kAny});
  const float *a = first.data, *b = call.input(1, first.shape).data;
  sum_channels<2>(call, first, [=](Index at, auto... lanes) {
    const Vector value = load(a + at, lanes...);
    return Terms<2>{{value, value * load(b + at, lanes...)}};
  });
}

// (d_outputs, outputs) -> d_bias, d_outputs where ReLU let them through
// Without ReLU the second input and output are left out.
void bias_gradient(Call& call) {
  const Array d_outputs = call.input(0, {kAny, kAny, kAny, kAny});
  const float *given = d_outputs.data, *outputs = call.optional_input(1, d_outputs.shape).data;
  float* passed = outputs ? call.output(1, d_outputs.shape).data : nullptr;
  sum_channels<1>(call, d_outputs, [=](Index at, auto... lanes) {
    Vector gradient = load(given + at, lanes...);
    if (outputs) {
      gradient = load(outputs + at, lanes...) > 0 ? gradient : Vector{};
      store(passed + at, gradient, lanes...);
    }
    return Terms<1>{{gradient}};
  });
}

}  // namespace capsjax
