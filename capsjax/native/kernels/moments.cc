// Passes over the votes V for any rule that keeps its own couplings c [N, I, J], such as EM, or
// routing between the windows of a convolution. votes.h has the layout of the first two inputs.
//
// With x = V − m, for centres m and coefficients a and b, all [N, J, E R], the three passes are the
// derivatives of one sum, F = Σ c (a x + b x²). So each is also the gradient of the others.
//
//   moments     ∂F/∂a = Σ_i c x  and  ∂F/∂b = Σ_i c x²,  in parts [parts, N, J, E R]
//   score       ∂F/∂c = Σ_e (a x + b x²)
//   backward    ∂F/∂V = c (a + 2 b x),  passed on to the poses and the weights
#include "votes.h"

namespace capsjax {
namespace {

// A call's m, a and b, which follow the poses and the weights.
struct Quadratic {
  Quadratic(const Call& call, const Capsules& capsules) {
    for (int k = 0; k < 3; ++k) arrays[k] = call.input(2 + k, capsules.per_output()).data;
  }

  // Puts a tile of each, one after another, in `target`.
  void read(const Capsules& capsules, Range tile, Vector* target) const {
    for (int k = 0; k < 3; ++k) {
      capsules.read_outputs(arrays[k], tile, target + k * capsules.all_outputs);
    }
  }

  const float* arrays[3];
};

class QuadraticGradient final : public VoteGradient {
 public:
  static Index spare(const Capsules& capsules) {
    return 3 * capsules.all_outputs + kGroup * capsules.outputs;
  }

  QuadraticGradient(const Quadratic& quadratic, const float* shares, Voter& voter)
      : quadratic_(quadratic),
        shares_(shares),
        voter_(voter),
        own_(voter.take(spare(voter.capsules))) {}

  void start(Range tile) override { quadratic_.read(voter_.capsules, tile, own_); }

  void replace_votes(Range tile, Range group) override {
    const Index outputs = voter_.capsules.outputs, size = voter_.capsules.size,
                all = outputs * size;
    const Vector *m = own_, *a = m + all, *b = a + all;
    Vector *shares = own_ + 3 * all, *votes = voter_.votes;
    voter_.capsules.read_pairs(shares_, tile, group, shares);
    for (Index j = 0; j < outputs; ++j) {
      Vector c[kGroup];
      CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) c[n] = shares[n * outputs + j];
      for (Index v = j * size; v < (j + 1) * size; ++v) {
        const Vector centre = m[v], offset = a[v], slope = b[v] + b[v];
        CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) {
          votes[n * all + v] = c[n] * (offset + slope * (votes[n * all + v] - centre));
        }
      }
    }
  }

 private:
  const Quadratic& quadratic_;
  const float* shares_;
  Voter& voter_;
  Vector* own_;
};

}  // namespace

// (poses, weights, m, c) -> first moments, second moments
void votes_moments(Call& call) {
  const Capsules capsules(call);
  const float* centres = call.input(2, capsules.per_output()).data;
  const float* all_shares = call.input(3, capsules.per_pair()).data;
  const Array firsts = call.output(0, capsules.per_output(kAny));
  const Array seconds = call.output(1, firsts.shape);
  for_each_tile(call, capsules, firsts[0], [&](Range tile, Range inputs, Index part) {
    const Index outputs = capsules.outputs, size = capsules.size, all = capsules.all_outputs;
    Voter voter(capsules, 3 * all + kGroup * outputs);
    Vector *m = voter.take(all), *sums = voter.take(2 * all),
           *shares = voter.take(kGroup * outputs);
    const Vector* votes = voter.votes;
    capsules.read_outputs(centres, tile, m);
    std::fill(sums, sums + 2 * all, Vector{});
    voter.for_each_group(tile, inputs, [=, &capsules](Range group) {
      capsules.read_pairs(all_shares, tile, group, shares);
      for (Index j = 0; j < outputs; ++j) {
        for (Index v = j * size; v < (j + 1) * size; ++v) {
          Vector first = sums[v], second = sums[all + v];
          CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) {
            const Vector x = votes[n * all + v] - m[v], weighted = shares[n * outputs + j] * x;
            first += weighted, second += weighted * x;
          }
          sums[v] = first, sums[all + v] = second;
        }
      }
    });
    capsules.write_outputs(sums, tile, firsts.data + part * capsules.examples * all);
    capsules.write_outputs(sums + all, tile, seconds.data + part * capsules.examples * all);
  });
}

// (poses, weights, m, a, b) -> scores
void votes_score(Call& call) {
  const Capsules capsules(call);
  const Quadratic quadratic(call, capsules);
  float* target = call.output(0, capsules.per_pair()).data;
  for_each_tile(call, capsules, call.option("parts", 1), [&](Range tile, Range inputs, Index) {
    const Index outputs = capsules.outputs, size = capsules.size, all = capsules.all_outputs;
    Voter voter(capsules, 3 * all + kGroup * outputs);
    Vector *m = voter.take(3 * all), *scores = voter.take(kGroup * outputs);
    const Vector *a = m + all, *b = a + all, *votes = voter.votes;
    quadratic.read(capsules, tile, m);
    voter.for_each_group(tile, inputs, [=, &capsules](Range group) {
      for (Index j = 0; j < outputs; ++j) {
        Vector sums[kGroup] = {};
        for (Index v = j * size; v < (j + 1) * size; ++v) {
          CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) {
            const Vector x = votes[n * all + v] - m[v];
            sums[n] += (a[v] + b[v] * x) * x;
          }
        }
        CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) scores[n * outputs + j] = sums[n];
      }
      capsules.write_pairs(scores, tile, group, target);
    });
  });
}

// (poses, weights, m, a, b, c) -> d_poses, d_weights
void votes_backward(Call& call) {
  const Capsules capsules(call);
  const Quadratic quadratic(call, capsules);
  const float* shares = call.input(5, capsules.per_pair()).data;
  pull_back(call, capsules, QuadraticGradient::spare(capsules), [&](Voter& voter) {
    return std::make_unique<QuadraticGradient>(quadratic, shares, voter);
  });
}

}  // namespace capsjax
