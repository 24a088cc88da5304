// All the iterations of dynamic routing at once, for many small problems such as an image's pixels.
// A tile's votes fit the cache, so they are made only once each way. routing.cc has the equations.
#include "coupling.h"
#include "squash.h"

namespace capsjax {
namespace {

class Iterations final : public VoteGradient {
 public:
  static Index spare(const Capsules& capsules, Index count) {
    const Index pairs = round_up(capsules.inputs, kGroup) * capsules.outputs;
    return (2 * count + 2) * capsules.all_outputs + 2 * count * pairs;
  }

  Iterations(Voter& voter, Index count, bool leaky, const float* d_outputs = nullptr)
      : capsules_(voter.capsules),
        votes_(voter.votes),
        count_(count),
        all_(capsules_.all_outputs),
        groups_(divide_up(capsules_.inputs, kGroup)),
        pairs_(kGroup * capsules_.outputs),
        leaky_(leaky),
        d_outputs_(d_outputs),
        vectors_(voter.take((2 * count + 2) * all_)),
        shares_(voter.take(2 * count * groups_ * pairs_)) {}

  // The outputs, [J E].
  Vector* run() {
    Vector* outputs = totals(count_);
    for (Index t = 0; t < count_; ++t) {
      std::fill_n(totals(t), all_, Vector{});
      for (Index group = 0; group < groups_; ++group) {
        Vector* c = couplings(t, group);
        if (t) agree(capsules_, votes(group), query(t), c), softmax(c, capsules_.outputs, leaky_);
        if (!t) std::fill_n(c, pairs_, splat(1.0f / (capsules_.outputs + leaky_)));
        pool(capsules_, votes(group), c, totals(t));
      }
      for (Index v = 0; v < all_; v += capsules_.size) {
        squash_lanes(totals(t) + v, capsules_.size, outputs + v);
      }
      for (Index v = 0; t + 1 < count_ && v < all_; ++v) {
        query(t + 1)[v] = t ? query(t)[v] + outputs[v] : outputs[v];
      }
    }
    return outputs;
  }

  void start(Range) override {}

  void replace_votes(Range tile, Range) override {
    Vector *d_outputs = run(), *d_query = query(count_);
    capsules_.read_outputs(d_outputs_, tile, d_outputs);
    std::fill_n(d_query, all_, Vector{});
    // An earlier iteration reaches the result only through the queries after it.
    for (Index t = count_ - 1; t >= 0; --t, d_outputs = d_query) {
      for (Index v = 0; v < all_; v += capsules_.size) {
        squash_lanes_backward(totals(t) + v, d_outputs + v, capsules_.size);
      }
      for (Index group = 0; t && group < groups_; ++group) {
        Vector* c = couplings(t, group);
        logit_gradient(capsules_, votes(group), c, totals(t), c + pairs_);
        pool(capsules_, votes(group), c + pairs_, d_query);
      }
    }
    for (Index group = 0; group < groups_; ++group) {
      for (Index t = 0; t < count_; ++t) {
        const auto write = t ? write_term<true, true> : write_term<false, false>;
        write(capsules_, couplings(t, group), totals(t), query(t), votes(group));
      }
    }
  }

 private:
  Vector* votes(Index group) const { return votes_ + group * kGroup * all_; }
  Vector* totals(Index t) const { return vectors_ + 2 * t * all_; }  // and later their gradient
  Vector* query(Index t) const { return totals(t) + all_; }
  Vector* couplings(Index t, Index group) const {
    return shares_ + 2 * (t * groups_ + group) * pairs_;
  }

  const Capsules& capsules_;
  Vector* const votes_;
  const Index count_, all_, groups_, pairs_;
  const bool leaky_;
  const float* d_outputs_;
  Vector *const vectors_, *const shares_;
};

}  // namespace

// (poses, weights) -> outputs
void routing_whole(Call& call) {
  const Capsules capsules(call, /*holds_all=*/true);
  const Index count = call.option("iterations", 1), leaky = call.option("leaky", 0, 1);
  float* outputs = call.output(0, capsules.per_output()).data;
  for_each_tile(call, capsules, 1, [&](Range tile, Range inputs, Index) {
    Voter voter(capsules, Iterations::spare(capsules, count));
    voter.for_each_group(tile, inputs, [&](Range) {
      capsules.write_outputs(Iterations(voter, count, leaky).run(), tile, outputs);
    });
  });
}

// (poses, weights, d_outputs) -> d_poses, d_weights
void routing_whole_backward(Call& call) {
  const Capsules capsules(call, /*holds_all=*/true);
  const Index count = call.option("iterations", 1), leaky = call.option("leaky", 0, 1);
  const float* d_outputs = call.input(2, capsules.per_output()).data;
  call.option("input_blocks", 1, 1);
  pull_back(call, capsules, Iterations::spare(capsules, count), [&](Voter& voter) {
    return std::make_unique<Iterations>(voter, count, leaky, d_outputs);
  });
}

}  // namespace capsjax
