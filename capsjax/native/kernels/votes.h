// Votes that are made in the cache when they are needed, and never stored.
//
//   poses [N, I, D, R]    weights [I, J, D, E]    vote(n, i, j)[e, r] = Σ_d weights poses
//
// R is 1 for vectors, and the number of rows for matrix poses. A vector's lanes hold a *tile* of
// examples, so every sum over a capsule's axes is a sum of whole vectors, whatever their sizes.
// Inputs are taken in *groups*, which share the loads of what belongs to the outputs.
#pragma once

#include <functional>

#include "call.h"
#include "transpose.h"

namespace capsjax {

constexpr int kGroup = 4;

// A call's first two inputs.
struct Capsules {
  // If a voter `holds_all` the inputs' votes, they are its one group.
  explicit Capsules(const Call& call, bool holds_all = false);

  const float *poses, *weights;
  Index examples, inputs, outputs, depth, width, rows;  // N, I, J, D, E, R
  Index size, all_outputs;                              // E R, and J E R
  Index group;                                          // the inputs whose votes are made at a time

  Index tiles() const { return divide_up(examples, kLanes); }
  Range tile(Index number) const {
    return {number * kLanes, std::min(examples, (number + 1) * kLanes)};
  }
  Shape per_pair() const { return {examples, inputs, outputs}; }
  Shape per_output() const { return {examples, outputs, size}; }
  Shape per_output(Index count) const { return {count, examples, outputs, size}; }

  // Move a tile between an array and vectors: [N, J, E R] and [J E R]; [N, I, J] and [group, J].
  void read_outputs(const float* array, Range tile, Vector* target) const;
  void write_outputs(const Vector* source, Range tile, float* array) const;
  void read_pairs(const float* array, Range tile, Range group, Vector* target) const;
  void write_pairs(const Vector* source, Range tile, Range group, float* array) const;
};

// One task's votes, and its working memory.
class Voter {
 public:
  // `spare` vectors can be taken for the task's own use.
  Voter(const Capsules& capsules, Index spare);

  Vector* take(Index count) { return std::exchange(free_, free_ + count); }

  // Calls `visit` for each group of `inputs`, with its votes ready.
  template <typename Visit>
  void for_each_group(Range tile, Range inputs, Visit&& visit) {
    for (Index first = inputs.first; first < inputs.end; first += capsules.group) {
      const Range group{first, std::min(inputs.end, first + capsules.group)};
      vote(tile, group);
      visit(group);
    }
  }

  const Capsules& capsules;
  Vector *poses, *votes;  // [group, D R] and [group, J E R], filled up with zeros

 private:
  void vote(Range tile, Range group);

  Vector* free_;
};

// Runs `task` for each tile and each of `parts` ranges of the inputs.
void for_each_tile(Call& call, const Capsules& capsules, Index parts,
                   const std::function<void(Range tile, Range inputs, Index part)>& task);

// Replaces a group's votes with their gradient. One is made for each task, in its voter's memory.
class VoteGradient {
 public:
  virtual ~VoteGradient() = default;
  virtual void start(Range tile) = 0;
  virtual void replace_votes(Range tile, Range group) = 0;
};

// Turns the votes' gradient into the call's first two outputs: that of the poses, and that of the
// weights as partial sums [parts, I, J, D, E] over ranges of the examples.
void pull_back(Call& call, const Capsules& capsules, Index spare,
               const std::function<std::unique_ptr<VoteGradient>(Voter&)>& make_gradient);

}  // namespace capsjax
