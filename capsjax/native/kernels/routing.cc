// The passes of dynamic routing over the votes û. votes.h has the layout of the first two inputs.
//
//   couplings   c = softmax over j of (prior + û · q)           prior, c [N, I, J]
//   pool        s = Σ_i c û;   the loads l = Σ_i c              q, s, g [N, J, E];  l, h [N, J]
//   backward    t = û · g + h;   δ = c (t − Σ_j c t)            given g = ∂s and h = ∂l
//               ∂q = Σ_i δ û
//   votes       ∂û = Σ over the iterations of c g + δ q
//
// Every pass makes c and δ afresh, so that nothing as large as [N, I, J] is stored. Sums over the
// inputs are returned in parts, [parts, N, J, E]. The prior, q, l and h are optional.
#include "coupling.h"

namespace capsjax {
namespace {

// A call's first three inputs, and the couplings that follow from them.
struct Routing {
  explicit Routing(const Call& call)
      : capsules(call),
        prior(call.optional_input(2, capsules.per_pair()).data),
        leaky(call.option("leaky", 0, 1)),
        pairs(kGroup * capsules.outputs) {}

  // c. It needs `pairs` vectors after them for its own use.
  void couple(const Voter& voter, Range tile, Range group, const Vector* query,
              Vector* couplings) const {
    if (!query && !prior) {
      return std::fill(couplings, couplings + pairs, splat(1.0f / (capsules.outputs + leaky)));
    }
    query ? agree(capsules, voter.votes, query, couplings)
          : std::fill(couplings, couplings + pairs, Vector{});
    if (prior) {
      capsules.read_pairs(prior, tile, group, couplings + pairs);
      for (Index k = 0; k < pairs; ++k) couplings[k] += couplings[pairs + k];
    }
    softmax(couplings, capsules.outputs, leaky);
  }

  // δ, which goes after the couplings.
  void couple_backward(const Voter& voter, const Vector* d_totals, const Vector* d_loads,
                       Vector* couplings) const {
    logit_gradient(capsules, voter.votes, couplings, d_totals, couplings + pairs, d_loads);
  }

  // h, which is the last input of both backward passes.
  const float* d_loads(const Call& call) const {
    return call.optional_input(5, {capsules.examples, capsules.outputs}).data;
  }

  // Puts a tile of [N, J] in `target`, and returns that, or null for an array that was left out.
  const Vector* read_loads(const float* array, Range tile, Vector* target) const {
    if (!array) return nullptr;
    const Index outputs = capsules.outputs;
    to_lanes(array + tile.first * outputs, outputs, tile.size(), outputs, target);
    return target;
  }

  // A tile of [N, J, E] in the voter's memory, or null for an array that was left out.
  const Vector* tile_of(const float* array, Range tile, Voter& voter) const {
    if (!array) return nullptr;
    Vector* target = voter.take(capsules.all_outputs);
    capsules.read_outputs(array, tile, target);
    return target;
  }

  const Capsules capsules;
  const float* prior;
  const bool leaky;
  const Index pairs;
};

// Σ_i c û and Σ_i c, or Σ_i δ û if there are `d_totals`.
void pool_all(Call& call, const Routing& routing, const float* queries, const float* d_totals) {
  const Capsules& capsules = routing.capsules;
  const Array sums = call.output(0, capsules.per_output(kAny));
  const Index outputs = capsules.outputs;
  const float* d_loads = d_totals ? routing.d_loads(call) : nullptr;
  float* all_loads =
      d_totals ? nullptr : call.optional_output(1, {sums[0], capsules.examples, outputs}).data;
  for_each_tile(call, capsules, sums[0], [&](Range tile, Range inputs, Index part) {
    Voter voter(capsules, 3 * capsules.all_outputs + 2 * routing.pairs + outputs);
    Vector* loads = voter.take(outputs);
    std::fill(loads, loads + outputs, Vector{});
    const Vector* d_load = routing.read_loads(d_loads, tile, loads);
    const Vector* query = routing.tile_of(queries, tile, voter);
    const Vector* d_total = routing.tile_of(d_totals, tile, voter);
    Vector* couplings = voter.take(2 * routing.pairs);
    Vector* totals = voter.take(capsules.all_outputs);
    std::fill(totals, totals + capsules.all_outputs, Vector{});
    voter.for_each_group(tile, inputs, [&](Range group) {
      routing.couple(voter, tile, group, query, couplings);
      if (d_total) routing.couple_backward(voter, d_total, d_load, couplings);
      pool(capsules, voter.votes, d_total ? couplings + routing.pairs : couplings, totals);
      for (Index n = 0; all_loads && n < group.size(); ++n) {
        for (Index j = 0; j < outputs; ++j) loads[j] += couplings[n * outputs + j];
      }
    });
    capsules.write_outputs(totals, tile,
                           sums.data + part * capsules.examples * capsules.all_outputs);
    if (!all_loads) return;
    from_lanes(loads, tile.size(), outputs,
               all_loads + (part * capsules.examples + tile.first) * outputs, outputs);
  });
}

// What the last pass is told of the iterations. If there is one query fewer than there are
// gradients, the first iteration has none.
struct History {
  History(const Call& call, const Routing& routing)
      : queries(call.optional_input(3, routing.capsules.per_output(kAny))),
        d_totals(call.input(4, routing.capsules.per_output(kAny))),
        d_loads(routing.d_loads(call)),
        d_prior(call.optional_output(2, routing.capsules.per_pair()).data),
        iterations(d_totals[0]),
        unqueried(iterations - queries[0]),
        fixed_couplings(call.option("stop_gradient", 0, 1)) {
    require(unqueried == 0 || unqueried == 1, "only the first iteration may lack a query");
  }

  const Array queries, d_totals;
  const float* d_loads;
  float* d_prior;
  const Index iterations, unqueried;
  const bool fixed_couplings;
};

class RoutingGradient final : public VoteGradient {
 public:
  static Index spare(const Routing& routing, const History& history) {
    return 2 * history.iterations * (routing.capsules.all_outputs + routing.pairs) +
           routing.capsules.outputs;
  }

  RoutingGradient(const Routing& routing, const History& history, Voter& voter)
      : routing_(routing),
        history_(history),
        voter_(voter),
        all_(routing.capsules.all_outputs),
        vectors_(voter.take(2 * history.iterations * all_)),
        shares_(voter.take(2 * history.iterations * routing.pairs)),
        loads_(voter.take(routing.capsules.outputs)) {}

  void start(Range tile) override {
    const Capsules& capsules = routing_.capsules;
    d_loads_ = routing_.read_loads(history_.d_loads, tile, loads_);
    for (Index t = 0; t < history_.iterations; ++t) {
      const Index step = capsules.examples * all_, queried = t - history_.unqueried;
      capsules.read_outputs(history_.d_totals.data + t * step, tile, d_total(t));
      if (query(t)) capsules.read_outputs(history_.queries.data + queried * step, tile, query(t));
    }
  }

  void replace_votes(Range tile, Range group) override {
    const Index pairs = routing_.pairs;
    for (Index t = 0; t < history_.iterations; ++t) {
      routing_.couple(voter_, tile, group, query(t), couplings(t));
      if (!history_.fixed_couplings && (query(t) || history_.d_prior)) {
        routing_.couple_backward(voter_, d_total(t), d_loads_, couplings(t));
      } else {
        std::fill(couplings(t) + pairs, couplings(t) + 2 * pairs, Vector{});
      }
    }
    for (Index t = 0; t < history_.iterations; ++t) {
      const auto write = t          ? write_term<true, true>
                         : query(t) ? write_term<false, true>
                                    : write_term<false, false>;
      write(routing_.capsules, couplings(t), d_total(t), query(t), voter_.votes);
    }
    if (!history_.d_prior) return;
    Vector* d_logits = couplings(0) + pairs;
    for (Index t = 1; t < history_.iterations; ++t) {
      for (Index k = 0; k < pairs; ++k) d_logits[k] += couplings(t)[pairs + k];
    }
    routing_.capsules.write_pairs(d_logits, tile, group, history_.d_prior);
  }

 private:
  Vector* d_total(Index t) const { return vectors_ + 2 * t * all_; }
  Vector* query(Index t) const { return t < history_.unqueried ? nullptr : d_total(t) + all_; }
  Vector* couplings(Index t) const { return shares_ + 2 * t * routing_.pairs; }

  const Routing& routing_;
  const History& history_;
  Voter& voter_;
  const Index all_;
  Vector *vectors_, *shares_;  // for each iteration: g and q; c and δ
  Vector* loads_;
  const Vector* d_loads_ = nullptr;
};

}  // namespace

// (poses, weights, prior, query) -> totals, loads
void routing_pool(Call& call) {
  const Routing routing(call);
  pool_all(call, routing, call.optional_input(3, routing.capsules.per_output()).data, nullptr);
}

// (poses, weights, prior, query, d_totals, d_loads) -> d_query
void routing_pool_backward(Call& call) {
  const Routing routing(call);
  const Shape shape = routing.capsules.per_output();
  pool_all(call, routing, call.input(3, shape).data, call.input(4, shape).data);
}

// (poses, weights, prior, queries, d_totals, d_loads) -> d_poses, d_weights, d_prior
void routing_votes_backward(Call& call) {
  const Routing routing(call);
  const History history(call, routing);
  pull_back(call, routing.capsules, RoutingGradient::spare(routing, history), [&](Voter& voter) {
    return std::make_unique<RoutingGradient>(routing, history, voter);
  });
}

}  // namespace capsjax
