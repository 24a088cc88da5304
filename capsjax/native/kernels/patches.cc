// Convolution as a product of patches with the kernel. convolution.h has the arrays' layout.
//
//   patches [pixels, h w C]    kernel [h w C, O]    outputs [pixels, O]
//
// Patches exist only in the cache: a few pixels, and a slice of their h w C entries, at a time.
#include "convolution.h"
#include "product.h"

namespace capsjax {
namespace {

constexpr Index kPixels = 96;
constexpr Index kCachedFloats = 1 << 15;  // of the factor that is used again and again

class Patches {
 public:
  explicit Patches(const Convolution& sizes)
      : pixels(sizes.batch * sizes.y.outputs * sizes.x.outputs),
        entries(sizes.y.taps * sizes.x.taps * sizes.channels),
        slice(std::min(entries,
                       std::clamp<Index>(round_up(kCachedFloats / sizes.features, 64), 64, 512))),
        step(round_up(slice + kLanes, kFloatsInCacheLine)),
        sizes_(sizes) {}

  // Working memory for [kPixels, step].
  float* buffer() const { return workspace(kPixels * step); }

  void gather(const float* images, Index pixel, Index count, Index entry, float* patches) const {
    const auto copy = [=](Index in_image, Index in_patches, Index length) {
      // Whole vectors may be stored, as the rows have room and are filled from left to right.
      for_each_vector(length, [=](Index at, auto... lanes) {
        store(patches + in_patches + at, load(images + in_image + at, lanes...));
      });
    };
    const auto zero = [=](Index row) { std::fill_n(patches + row, slice, 0.0f); };
    for_each_run(pixel, count, entry, copy, zero);
  }

  void scatter(const float* patches, Index pixel, Index count, Index entry, float* images) const {
    const auto add = [=](Index in_image, Index in_patches, Index length) {
      add_run(patches + in_patches, length, images + in_image);
    };
    for_each_run(pixel, count, entry, add, [](Index) {});
  }

  Index length_from(Index entry) const { return std::min(slice, entries - entry); }

  // How far apart two pixels can be whose patches overlap.
  Index reach() const {
    const Axis &y = sizes_.y, &x = sizes_.x;
    return (y.taps - 1) / y.stride * x.outputs + (x.taps - 1) / x.stride;
  }

  const Index pixels, entries, slice, step;

 private:
  // Visits the runs of a slice that are contiguous in the image: one for each row of taps. A patch
  // that reaches into the padding is announced first.
  template <typename Visit, typename Announce>
  CAPSJAX_INLINE void for_each_run(Index pixel, Index count, Index entry, Visit visit,
                                   Announce announce) const {
    const Axis y = sizes_.y, x = sizes_.x;
    const Index line = x.taps * sizes_.channels, image_line = x.size * sizes_.channels;
    const Index end = entry + length_from(entry), first_tap = entry / line;
    const Index end_tap = divide_up(end, line);
    Index column = pixel % x.outputs, row = pixel / x.outputs % y.outputs;
    Index image = pixel / x.outputs / y.outputs;
    for (Index in_patches = 0; in_patches < count * step; in_patches += step) {
      const Index top = row * y.stride - y.padding;
      const Index left = (column * x.stride - x.padding) * sizes_.channels;
      if (top < 0 || top + y.taps > y.size || left < 0 || left + line > image_line) {
        announce(in_patches);
      }
      for (Index tap = std::max(first_tap, -top); tap < std::min(end_tap, y.size - top); ++tap) {
        const Index from = std::max({Index{0}, -left, entry - tap * line});
        const Index to = std::min({line, image_line - left, end - tap * line});
        if (from >= to) continue;
        visit((image * y.size + top + tap) * image_line + left + from,
              in_patches + tap * line + from - entry, to - from);
      }
      if (++column == x.outputs && (column = 0, ++row == y.outputs)) row = 0, ++image;
    }
  }

  const Convolution sizes_;
};

}  // namespace

// (images, kernel, bias) -> outputs
void patches_outputs(Call& call) {
  const ForOutputs arrays(call);
  const Patches patches(arrays.sizes);
  const Index features = arrays.sizes.features;
  // A few pixels are still shared between the threads. No sum is split by that.
  const Index chunk = std::min(kPixels, divide_up(patches.pixels, call.team().threads()));
  call.team().for_each(divide_up(patches.pixels, chunk), [&](Index number) {
    const Index pixel = number * chunk, count = std::min(chunk, patches.pixels - pixel);
    float *buffer = patches.buffer(), *outputs = arrays.outputs.data + pixel * features;
    for (Index entry = 0; entry < patches.entries; entry += patches.slice) {
      const Index length = patches.length_from(entry);
      const float *slice = arrays.kernel.data + entry * features, *next = slice + length * features;
      const Index half = patches.length_from(entry + length) * features / 2;
      patches.gather(arrays.images.data, pixel, count, entry, buffer);
      multiply(count, features, length, {buffer, patches.step, 1}, slice, features, outputs,
               features, entry ? Write::kAdd : Write::kReplace, {next, next + half, half, half});
    }
    for (Index k = 0; k < count; ++k) arrays.finish(outputs + k * features, 0, features);
  });
}

// (d_outputs, kernel) -> d_images
void patches_image_gradient(Call& call) {
  const ForImageGradient arrays(call);
  const Patches patches(arrays.sizes);
  const Index features = arrays.sizes.features;
  clear(call.team(), arrays.d_images);
  for_each_band(call.team(), patches.pixels, patches.reach(), kPixels, 1,
                [&](Index first, Index end, Index) {
                  float* buffer = patches.buffer();
                  for (Index pixel = first; pixel < end; pixel += kPixels) {
                    const Index count = std::min(kPixels, end - pixel);
                    for (Index entry = 0; entry < patches.entries; entry += patches.slice) {
                      multiply(count, patches.length_from(entry), features,
                               {arrays.d_outputs.data + pixel * features, features, 1},
                               arrays.kernel.data + entry, patches.entries, buffer, patches.step);
                      patches.scatter(buffer, pixel, count, entry, arrays.d_images.data);
                    }
                  }
                });
}

// (images, d_outputs) -> d_kernel
void patches_kernel_gradient(Call& call) {
  const ForKernelGradient arrays(call);
  const Patches patches(arrays.sizes);
  const Index features = arrays.sizes.features, parts = arrays.d_kernel[0];
  const Index slices = divide_up(patches.entries, patches.slice);
  require(parts <= patches.pixels, "there are more parts than pixels");
  call.team().for_each(parts * slices, [&](Index number) {
    const Index part = number / slices, entry = number % slices * patches.slice;
    const Index first = patches.pixels * part / parts, end = patches.pixels * (part + 1) / parts;
    float* buffer = patches.buffer();
    float* d_kernel = arrays.d_kernel.data + (part * patches.entries + entry) * features;
    for (Index pixel = first; pixel < end; pixel += kPixels) {
      const Index count = std::min(kPixels, end - pixel);
      patches.gather(arrays.images.data, pixel, count, entry, buffer);
      const float *rows = arrays.d_outputs.data + pixel * features, *next = rows + count * features;
      const Index half = std::min(kPixels, end - pixel - count) * features / 2;
      multiply(patches.length_from(entry), features, count, {buffer, 1, patches.step}, rows,
               features, d_kernel, features, pixel == first ? Write::kReplace : Write::kAdd,
               {next, next + half, half, half});
    }
  });
}

}  // namespace capsjax
