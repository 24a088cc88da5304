// The steps of dynamic routing for one group's votes û. routing.cc has the equations.
#pragma once

#include <limits>

#include "votes.h"

namespace capsjax {

// agreements[group, J] = û · query
inline void agree(const Capsules& capsules, const Vector* votes, const Vector* query,
                  Vector* agreements) {
  const Index outputs = capsules.outputs, size = capsules.size;
  for (Index j = 0; j < outputs; ++j) {
    Vector sums[kGroup] = {};
    for (Index v = j * size; v < (j + 1) * size; ++v) {
      CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) {
        sums[n] += votes[n * outputs * size + v] * query[v];
      }
    }
    CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) agreements[n * outputs + j] = sums[n];
  }
}

// totals += Σ over the group of shares û
inline void pool(const Capsules& capsules, const Vector* votes, const Vector* shares,
                 Vector* totals) {
  const Index outputs = capsules.outputs, size = capsules.size;
  for (Index j = 0; j < outputs; ++j) {
    Vector share[kGroup];
    CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) share[n] = shares[n * outputs + j];
    for (Index v = j * size; v < (j + 1) * size; ++v) {
      Vector sum = totals[v];
      CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) sum +=
          share[n] * votes[n * outputs * size + v];
      totals[v] = sum;
    }
  }
}

// In place, for each input of a group. A leak is one more output, whose logit is zero.
inline void softmax(Vector* logits, Index outputs, bool leaky) {
  Vector largest[kGroup], total[kGroup];
  for (Vector& each : largest) each = splat(leaky ? 0 : -std::numeric_limits<float>::infinity());
  for (Index j = 0; j < outputs; ++j) {
    for (int n = 0; n < kGroup; ++n) largest[n] = larger(largest[n], logits[n * outputs + j]);
  }
  for (int n = 0; n < kGroup; ++n) total[n] = leaky ? exponential(-largest[n]) : Vector{};
  for (Index j = 0; j < outputs; ++j) {
    CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) {
      total[n] += logits[n * outputs + j] = exponential(logits[n * outputs + j] - largest[n]);
    }
  }
  for (int n = 0; n < kGroup; ++n) {
    const Vector scale = 1 / total[n];
    for (Index j = 0; j < outputs; ++j) logits[n * outputs + j] *= scale;
  }
}

// δ = c (t − Σ_j c t) for t = û · g + h, given the gradients g of the totals and h of any loads.
inline void logit_gradient(const Capsules& capsules, const Vector* votes, const Vector* couplings,
                           const Vector* d_totals, Vector* d_logits,
                           const Vector* d_loads = nullptr) {
  agree(capsules, votes, d_totals, d_logits);
  for (Index first = 0; first < kGroup * capsules.outputs; first += capsules.outputs) {
    const Index end = first + capsules.outputs;
    for (Index k = first; d_loads && k < end; ++k) d_logits[k] += d_loads[k - first];
    Vector mean{};
    for (Index k = first; k < end; ++k) mean += couplings[k] * d_logits[k];
    for (Index k = first; k < end; ++k) d_logits[k] = couplings[k] * (d_logits[k] - mean);
  }
}

// One iteration's c g + δ q, which `Adds` to the votes' gradient or replaces it. δ comes after c.
template <bool Adds, bool HasQuery>
void write_term(const Capsules& capsules, const Vector* shares, const Vector* g, const Vector* q,
                Vector* d_votes) {
  const Index outputs = capsules.outputs, size = capsules.size, all = capsules.all_outputs;
  for (Index j = 0; j < outputs; ++j) {
    Vector c[kGroup], delta[kGroup];
    CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) {
      c[n] = shares[n * outputs + j], delta[n] = shares[(kGroup + n) * outputs + j];
    }
    for (Index v = j * size; v < (j + 1) * size; ++v) {
      const Vector g_v = g[v], q_v = HasQuery ? q[v] : Vector{};
      CAPSJAX_UNROLL for (int n = 0; n < kGroup; ++n) {
        const Vector term = Adds ? d_votes[n * all + v] + c[n] * g_v : c[n] * g_v;
        d_votes[n * all + v] = HasQuery ? term + delta[n] * q_v : term;
      }
    }
  }
}

}  // namespace capsjax
