// The three products between poses, weights and votes. votes.h has the layout.
#include "votes.h"

#include "product.h"

namespace capsjax {
namespace {

// Calls `work` with the shape of a block of registers that divides `rows` by `vectors`.
template <typename Work>
void with_block(Index rows, Index vectors, Work&& work) {
  if (vectors % 2 == 0) {
    with_divisor<4>(rows, [&](auto count) { work(Block<count.value, 2>()); });
  } else {
    with_divisor<8>(rows, [&](auto count) { work(Block<count.value, 1>()); });
  }
}

// votes[J, E, R] of one input. The next input's weights are fetched meanwhile.
void make_votes(const Capsules& capsules, const float* weights, const Vector* poses,
                Vector* votes) {
  const Index outputs = capsules.outputs, depth = capsules.depth;
  const Index width = capsules.width, rows = capsules.rows;
  with_block(width, rows, [=](auto zeros) __attribute__((noinline)) {
    const Index matrix = depth * width, ahead = outputs * matrix;
    for (Index j = 0; j < outputs; ++j) {
      const float* own = weights + j * matrix;
      for (Index at = 0; at < matrix; at += kFloatsInCacheLine)
        __builtin_prefetch(own + ahead + at);
      for (Index e = 0; e < width; e += zeros.kRows) {
        for (Index r = 0; r < rows; r += zeros.kVectors) {
          auto block = zeros;
          block.add_product(depth, {own + e, 1, width}, floats(poses + r), rows * kLanes);
          block.write(floats(votes + (j * width + e) * rows + r), rows * kLanes);
        }
      }
    }
  });
}

// d_poses[D, R] of one input.
void make_pose_gradient(const Capsules& capsules, const float* weights, const Vector* d_votes,
                        Vector* d_poses) {
  const Index outputs = capsules.outputs, depth = capsules.depth;
  const Index width = capsules.width, rows = capsules.rows;
  with_block(depth, rows, [=](auto zeros) __attribute__((noinline)) {
    for (Index d = 0; d < depth; d += zeros.kRows) {
      for (Index r = 0; r < rows; r += zeros.kVectors) {
        auto block = zeros;
        for (Index j = 0; j < outputs; ++j) {
          block.add_product(width, {weights + (j * depth + d) * width, width, 1},
                            floats(d_votes + j * width * rows + r), rows * kLanes);
        }
        block.write(floats(d_poses + d * rows + r), rows * kLanes);
      }
    }
  });
}

// Adds one input's share to sums[D / kLanes, J E]. This sum is over the tile, so D takes the lanes.
void add_weight_gradient(const Capsules& capsules, const Vector* poses, const Vector* d_votes,
                         Vector* turned, Vector* sums) {
  const Index count = capsules.outputs * capsules.width, terms = capsules.rows * kLanes;
  for (Index d = 0; d < capsules.depth; d += kLanes, sums += count) {
    const Index lanes = std::min<Index>(kLanes, capsules.depth - d);
    to_lanes(floats(poses) + d * terms, terms, lanes, terms, turned);
    with_divisor<8>(count, [=](auto height) __attribute__((noinline)) {
      for (Index v = 0; v < count; v += height) {
        Block<height.value, 1> block;
        for (Index k = 0; k < terms; k += kLanes) {
          block.add_product(kLanes, {floats(d_votes) + v * terms + k, terms, 1}, floats(turned + k),
                            kLanes);
        }
        block.add(floats(sums + v), kLanes);
        block.write(floats(sums + v), kLanes);
      }
    });
  }
}

void write_weight_gradient(const Capsules& capsules, const Vector* sums, float* d_weights) {
  const Index depth = capsules.depth, width = capsules.width;
  for (Index d = 0; d < depth; d += kLanes) {
    for (Index j = 0; j < capsules.outputs; ++j, sums += width) {
      const Index lanes = std::min<Index>(kLanes, depth - d);
      from_lanes(sums, lanes, width, d_weights + (j * depth + d) * width, width);
    }
  }
}

}  // namespace

Capsules::Capsules(const Call& call, bool holds_all) {
  const Array given = call.input(0, {kAny, kAny, kAny, kAny});
  const Array matrices = call.input(1, {given[1], kAny, given[2], kAny});
  poses = given.data, weights = matrices.data;
  examples = given[0], inputs = given[1], depth = given[2], rows = given[3];
  outputs = matrices[1], width = matrices[3];
  size = width * rows, all_outputs = outputs * size;
  group = holds_all ? round_up(inputs, kGroup) : kGroup;
}

void Capsules::read_outputs(const float* array, Range tile, Vector* target) const {
  to_lanes(array + tile.first * all_outputs, all_outputs, tile.size(), all_outputs, target);
}

void Capsules::write_outputs(const Vector* source, Range tile, float* array) const {
  from_lanes(source, tile.size(), all_outputs, array + tile.first * all_outputs, all_outputs);
}

void Capsules::read_pairs(const float* array, Range tile, Range group, Vector* target) const {
  const Index count = group.size() * outputs;
  array += (tile.first * inputs + group.first) * outputs;
  to_lanes(array, inputs * outputs, tile.size(), count, target);
  std::fill(target + count, target + kGroup * outputs, Vector{});
}

void Capsules::write_pairs(const Vector* source, Range tile, Range group, float* array) const {
  array += (tile.first * inputs + group.first) * outputs;
  from_lanes(source, tile.size(), group.size() * outputs, array, inputs * outputs);
}

Voter::Voter(const Capsules& capsules, Index spare) : capsules(capsules) {
  const Index pose_size = capsules.depth * capsules.rows;
  const Index vectors = capsules.group * (pose_size + capsules.all_outputs) + spare;
  free_ = reinterpret_cast<Vector*>(workspace(vectors * kLanes));
  poses = take(capsules.group * pose_size);
  votes = take(capsules.group * capsules.all_outputs);
}

void Voter::vote(Range tile, Range group) {
  const Index pose_size = capsules.depth * capsules.rows, all = capsules.all_outputs;
  const Index weights_size = capsules.outputs * capsules.depth * capsules.width;
  to_lanes(capsules.poses + (tile.first * capsules.inputs + group.first) * pose_size,
           capsules.inputs * pose_size, tile.size(), group.size() * pose_size, poses);
  for (Index n = 0; n < group.size(); ++n) {
    const float* weights = capsules.weights + (group.first + n) * weights_size;
    make_votes(capsules, weights, poses + n * pose_size, votes + n * all);
  }
  std::fill(votes + group.size() * all, votes + capsules.group * all, Vector{});
}

void for_each_tile(Call& call, const Capsules& capsules, Index parts,
                   const std::function<void(Range, Range, Index)>& task) {
  // Tasks that follow each other have the same weights, which so stay in the cache.
  call.team().for_each(parts * capsules.tiles(), [&](Index number) {
    const Index part = number / capsules.tiles();
    const Range inputs = part_of(capsules.inputs, parts, part, kGroup);
    task(capsules.tile(number % capsules.tiles()), inputs, part);
  });
}

void pull_back(Call& call, const Capsules& capsules, Index spare,
               const std::function<std::unique_ptr<VoteGradient>(Voter&)>& make_gradient) {
  const Index inputs = capsules.inputs, depth = capsules.depth, rows = capsules.rows;
  const Array d_poses = call.output(0, {capsules.examples, inputs, depth, rows});
  const Array d_weights = call.output(1, {kAny, inputs, capsules.outputs, depth, capsules.width});
  const Index parts = d_weights[0], blocks = call.option("input_blocks", 1, inputs);
  const Index pose_size = depth * rows, weights_size = capsules.outputs * depth * capsules.width;
  const Index sums_size = divide_up(depth, kLanes) * capsules.outputs * capsules.width;

  call.team().for_each(parts * blocks, [&](Index number) {
    const Range block = part_of(inputs, blocks, number % blocks, kGroup);
    const Range tiles = part_of(capsules.tiles(), parts, number / blocks, 1);
    Voter voter(capsules,
                spare + block.size() * sums_size + rows * kLanes + capsules.group * pose_size);
    Vector* sums = voter.take(block.size() * sums_size);
    Vector* turned = voter.take(rows * kLanes);
    Vector* d_group = voter.take(capsules.group * pose_size);
    std::fill(sums, sums + block.size() * sums_size, Vector{});
    const std::unique_ptr<VoteGradient> gradient = make_gradient(voter);

    for (Index tile_number = tiles.first; tile_number < tiles.end; ++tile_number) {
      const Range tile = capsules.tile(tile_number);
      gradient->start(tile);
      voter.for_each_group(tile, block, [&](Range group) {
        gradient->replace_votes(tile, group);
        for (Index n = 0, i = group.first; i < group.end; ++n, ++i) {
          const Vector* d_votes = voter.votes + n * capsules.all_outputs;
          make_pose_gradient(capsules, capsules.weights + i * weights_size, d_votes,
                             d_group + n * pose_size);
          add_weight_gradient(capsules, voter.poses + n * pose_size, d_votes, turned,
                              sums + (i - block.first) * sums_size);
        }
        from_lanes(d_group, tile.size(), group.size() * pose_size,
                   d_poses.data + (tile.first * inputs + group.first) * pose_size,
                   inputs * pose_size);
      });
    }
    float* target = d_weights.data + number / blocks * inputs * weights_size;
    for (Index i = block.first; i < block.end; ++i) {
      write_weight_gradient(capsules, sums + (i - block.first) * sums_size,
                            target + i * weights_size);
    }
  });
}

}  // namespace capsjax
