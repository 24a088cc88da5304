// Convolution, both ways. convolution.h has the geometry, and staging.h what is fused in.
#include "chunk.h"
#include "schedule.h"
#include "staging.h"

namespace capsjax {
namespace {

constexpr Index kMostParts = 16, kMostFloatsInPartialKernels = 1 << 22;

// A chunk for each pass.
std::vector<Chunk> chunks_of(const Convolution& sizes, Range channels, Range features,
                             Index tiles) {
  std::vector<Chunk> chunks;
  for (const Segment& z : sizes.axes[kZ].segments) {
    for (const Segment& y : sizes.axes[kY].segments) {
      for (const Segment& x : sizes.axes[kX].segments) {
        chunks.emplace_back(Pass(sizes, {&z, &y, &x}, channels, features), tiles);
      }
    }
  }
  return chunks;
}

// Calls visit(chunk, is of the first pass, is of the last) for a task's tiles and each pass.
template <typename Visit>
void for_each_chunk(const Convolution& sizes, const Schedule& schedule, Range tiles, Range channels,
                    Range features, Visit visit) {
  std::vector<Chunk> chunks = chunks_of(sizes, channels, features, schedule.chunk);
  for_each_block(tiles, schedule.chunk, [&](Range some) {
    for (Chunk& chunk : chunks) {
      chunk.start(some);
      visit(chunk, some, &chunk == &chunks.front(), &chunk == &chunks.back());
    }
  });
}

void read_images(const Images& images, const Chunk& chunk) {
  chunk.for_each_tile([&](Index tile, float* box, float*) {
    images.read(chunk.pass, tile, box);
    chunk.pass.transform_images(box, true);
  });
}

void clear_example(const Array& images, Index example, Range channels) {
  const Index size = images.size() / images[0], step = images[4];
  float* pixels = images.data + example * size;
  if (channels.size() == step) return std::fill(pixels, pixels + size, 0.0f);
  for (Index at = 0; at < size; at += step)
    std::fill_n(pixels + at + channels.first, channels.size(), 0.0f);
}

// Adds `count` arrays, which lie one after another, to `total` in order.
void add_up(Team& team, const float* others, Index count, const Array& total) {
  constexpr Index kFloatsInTask = 1 << 14;
  const Index size = total.size();
  team.for_each(count ? divide_up(size, kFloatsInTask) : 0, [&](Index task) {
    const Index first = task * kFloatsInTask;
    float* target = total.data + first;
    for (const float* source = others + first; source < others + count * size; source += size) {
      for_each_vector(std::min(kFloatsInTask, size - first), [=](Index at, auto... lanes) {
        store(target + at, load(target + at, lanes...) + load(source + at, lanes...), lanes...);
      });
    }
  });
}

Array matrices_of(const Call& call, int position) {
  return call.optional_input(position, {kAny, 3, kMostPoints, kMostPoints});
}

}  // namespace

// (kernel, matrices) -> the kernel as `convolve` multiplies by it, in any array that is long enough
void prepare_kernel(Call& call) {
  const Array kernel = call.input(0, {kAny, kAny, kAny, kAny, kAny});
  const Array prepared = call.output(0, {kAny});
  const Convolution sizes(call, {1, 1, 1, 1, kernel[3]}, kernel.shape, {1, 1, 1, 1, kernel[4]},
                          matrices_of(call, 1));
  Index at = 0;
  for (Chunk& chunk : chunks_of(sizes, {0, sizes.channels}, {0, sizes.features}, 0)) {
    require(at + chunk.prepared_floats(sizes.features) <= prepared[0], "the output is too short");
    chunk.start({});
    chunk.prepare(kernel.data, prepared.data + at);
    at += chunk.prepared_floats(sizes.features);
  }
  std::fill(prepared.data + at, prepared.data + prepared[0], 0.0f);
}

// (images, affine, kernel, matrices, bias, skip) -> outputs, sums
// With the option `prepared`, the kernel is that of `prepare_kernel`.
void convolve(Call& call) {
  const Images images(call);
  const Shape shape = call.list("kernel_shape");
  const bool is_prepared = call.option("prepared", 0, 1);
  require(shape.size() == 5 && shape[3] == images.array[4], "the kernel's shape does not fit");
  const Array kernel = call.input(2, is_prepared ? Shape{kAny} : shape);
  const Array results = call.output(0, {images.array[0], kAny, kAny, kAny, shape[4]});
  const Outputs outputs{results, call.optional_input(4, {shape[4]}).data,
                        call.optional_input(5, results.shape).data,
                        call.option("rectify", 0, 1) == 1};
  const Convolution sizes(call, images.array.shape, shape, results.shape, matrices_of(call, 3));
  float* totals = call.optional_output(1, {2, sizes.features}).data;
  Schedule schedule(call, sizes, kMostParts, sizes.features, false);
  if (is_prepared && !totals) schedule.keep_all_busy(call.team().threads());
  ChannelSums sums(schedule.parts(), sizes.features);
  schedule.run(call.team(), [&](Index part, Range tiles, Range features) {
    Index prepared = 0;  // where the pass's kernel starts
    const auto take = [&](Chunk& chunk, Range, bool is_first, bool is_last) {
      read_images(images, chunk);
      if (is_last) chunk.fetch(images.array.data, images.array.size(), true);
      for (const float* array : {outputs.skip, static_cast<const float*>(results.data)}) {
        if (is_first) chunk.fetch(array, results.size(), false);
      }
      if (is_prepared) {
        const Index start = is_first ? 0 : prepared;
        prepared = start + chunk.prepared_floats(sizes.features);
        require(prepared <= kernel[0], "the prepared kernel is too short");
        chunk.multiply_by_prepared(kernel.data + start);
      } else {
        chunk.multiply_forward(kernel.data);
      }
      chunk.for_each_tile([&](Index tile, float*, float* box) {
        chunk.pass.transform_outputs(box, false);
        outputs.write(chunk.pass, tile, box, is_first, is_last, sums[part]);
      });
    };
    for_each_chunk(sizes, schedule, tiles, {0, sizes.channels}, features, take);
  });
  sums.write(totals);
}

// (images, affine, kernel, matrices, outputs, d_outputs, d_sums)
//     -> d_images, d_affine, d_kernel, and d_bias as the first row of two. Any may be left out.
// Both gradients share the transform of the outputs' one.
void convolve_backward(Call& call) {
  const Images images(call);
  const Shape& shape = images.array.shape;
  const Array kernel = call.input(2, {kAny, kAny, kAny, shape[4], kAny});
  const Array d_outputs = call.input(5, {shape[0], kAny, kAny, kAny, kernel[4]});
  const OutputGradient gradient{d_outputs, call.optional_input(4, d_outputs.shape).data,
                                call.optional_input(6, {2, kernel[4]}).data,
                                call.option("rectify", 0, 1) == 1};
  require(gradient.outputs || !(gradient.d_sums || gradient.rectifies), "the outputs are missing");
  const Array d_images = call.optional_output(0, shape),
              d_kernel = call.optional_output(2, kernel.shape);
  const Convolution sizes(call, shape, kernel.shape, d_outputs.shape, matrices_of(call, 3));
  const Index most_parts = std::min(kMostParts, 1 + kMostFloatsInPartialKernels / kernel.size());
  const Schedule schedule(call, sizes, most_parts, sizes.channels, d_images.data);
  ChannelSums d_affine(schedule.parts(), sizes.channels), d_bias(schedule.parts(), sizes.features);
  const Index later_parts = d_kernel.data ? schedule.parts() - 1 : 0;
  float* later_kernels = shared_workspace(later_parts * kernel.size());

  // A part that has whole examples clears each as it comes to it, and so finds it in the cache.
  const Index example = sizes.tiles_in_example();
  const bool has_examples = schedule.part % example == 0;
  call.team().for_each(d_images.data && !has_examples ? sizes.batch : 0,
                       [&](Index n) { clear_example(d_images, n, {0, sizes.channels}); });
  schedule.run(call.team(), [&](Index part, Range tiles, Range channels) {
    const auto take = [&](Chunk& chunk, Range some, bool is_first, bool is_last) {
      const auto bias_sums = is_first && channels.first == 0 ? d_bias[part] : ChannelSums::Part{};
      chunk.for_each_tile([&](Index tile, float*, float* box) {
        gradient.read(chunk.pass, tile, box, bias_sums);
        chunk.pass.transform_outputs(box, true);
      });
      if (is_last) {
        chunk.fetch(images.array.data, images.array.size(), true);
        chunk.fetch(d_outputs.data, d_outputs.size(), true);
        chunk.fetch(gradient.outputs, d_outputs.size(), true);
      }
      if (is_first) chunk.fetch(d_images.data, images.array.size(), false);
      if (d_kernel.data) {
        read_images(images, chunk);
        float* own = part ? later_kernels + (part - 1) * kernel.size() : d_kernel.data;
        chunk.multiply_for_kernel(own, some.first > tiles.first);
      }
      if (!d_images.data) return;
      chunk.multiply_for_images(kernel.data);
      chunk.for_each_tile([&](Index tile, float* box, float*) {
        if (is_first && has_examples && tile % example == 0)
          clear_example(d_images, tile / example, channels);
        chunk.pass.transform_images(box, false);
        images.add_gradient(chunk.pass, tile, box, d_images.data, d_affine[part]);
      });
    };
    for_each_chunk(sizes, schedule, tiles, channels, {0, sizes.features}, take);
  });
  add_up(call.team(), later_kernels, later_parts, d_kernel);
  d_affine.write(call.optional_output(1, {2, sizes.channels}).data);
  d_bias.write(call.optional_output(3, {2, sizes.features}).data);
}

}  // namespace capsjax
