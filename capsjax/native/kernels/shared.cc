// An iteration of dynamic routing whose weights are the same at every position. JAX applies the
// weights to the query and to the sums, which leaves, for each example and type of capsule:
//
//   c[j, p] = softmax over j of sought[j] · u[p]        pooled[j] = Σ_p c[j, p] u[p]
//
//   poses u [N, P, B, D]        sought and pooled [J, N, B, D]
//
// A task is some examples' types. It takes the positions in chunks, which lie along the lanes.
#include "call.h"
#include "product.h"
#include "rows.h"
#include "transpose.h"

namespace capsjax {
namespace {

constexpr Index kChunk = 128, kPairsInTask = 1 << 13;

struct Problem {
  explicit Problem(const Call& call)
      : poses(call.input(0, {kAny, kAny, kAny, kAny})),
        sought(call.input(1, {kAny, poses[0], poses[2], poses[3]})),
        positions(poses[1]),
        types(poses[2]),
        size(poses[3]),
        outputs(sought[0]),
        apart(poses[0] * types * size),
        padded(round_up(size, kLanes)),
        leaky(call.option("leaky", 0, 1)),
        by_one(multiples(std::max(kChunk, size), 1)),
        by_output(multiples(outputs, apart)),
        by_padded(multiples(std::max(kChunk, outputs), padded)),
        by_chunk(multiples(2 * outputs, kChunk)) {}

  // Calls visit(number) for each example's types.
  template <typename Visit>
  void for_each(Call& call, Visit visit) const {
    const Index count = poses[0] * types, each = divide_up(kPairsInTask, positions * outputs);
    call.team().for_each(divide_up(count, each), [&](Index task) {
      for (Index k = task * each; k < std::min(count, (task + 1) * each); ++k) visit(k);
    });
  }

  const Array poses, sought;
  const Index positions, types, size, outputs, apart, padded;  // `apart`: from output to output
  const bool leaky;
  const Table by_one, by_output, by_padded, by_chunk;
};

// Copies rows of `size` between two steps. The target's may be filled up with zeros.
template <bool Pads>
void copy_rows(Index rows, Index size, const float* source, Index source_step, float* target,
               Index target_step) {
  for (; rows > 0; --rows, source += source_step, target += target_step) {
    for_each_vector(size, [=](Index at, auto... lanes) {
      const Vector value = load(source + at, lanes...);
      Pads ? store(target + at, value) : store(target + at, value, lanes...);
    });
  }
}

// One example's type, and the couplings of a chunk of its positions.
struct Chunk {
  Chunk(const Problem& problem, Index number)
      : problem(problem),
        number(number),
        own(number * problem.size),
        step(problem.types * problem.size),
        columns(workspace((2 * problem.padded + 2 * problem.outputs) * kChunk +
                          3 * problem.outputs * problem.padded)),
        rows(columns + problem.padded * kChunk),
        couplings(rows + problem.padded * kChunk),
        d_logits(couplings + problem.outputs * kChunk),
        sums(d_logits + problem.outputs * kChunk),
        vectors(sums + problem.outputs * problem.padded) {}

  // Couples each chunk in turn, and calls `visit`. Then the sums go to `results`.
  template <typename Visit>
  void for_each(float* results, Visit visit) {
    for (start = 0; start < problem.positions; start += kChunk) {
      count = std::min(kChunk, problem.positions - start), width = round_up(count, kLanes);
      offset = (number / problem.types * problem.positions + start) * step +
               number % problem.types * problem.size;
      copy_rows<true>(count, problem.size, problem.poses.data + offset, step, rows, problem.padded);
      for (Index p = 0; p < count; p += kLanes) {
        to_lanes(rows + p * problem.padded, problem.padded, count - p, problem.padded,
                 reinterpret_cast<Vector*>(columns + p), kChunk / kLanes);
      }
      agree(problem.sought.data, couplings);
      for (Index p = 0; p < width; p += kLanes) softmax(couplings + p);
      visit();
    }
    copy_rows<false>(problem.outputs, problem.size, sums, problem.padded, results + own,
                     problem.apart);
  }

  // scores[j, p] = queries[j] · u[p]
  void agree(const float* queries, float* scores) const {
    multiply({problem.outputs,
              width,
              problem.size,
              {queries + own, problem.by_output.data(), problem.by_one.data()},
              {columns, kChunk},
              {scores, problem.by_chunk.data(), Write::kReplace}});
  }

  // sums[j] += Σ_p shares[j, p] u[p]
  void pool(const float* shares) const {
    multiply({problem.outputs,
              problem.padded,
              count,
              {shares, problem.by_chunk.data(), problem.by_one.data()},
              {rows, problem.padded},
              {sums, problem.by_padded.data(), start ? Write::kAdd : Write::kReplace}});
  }

  // d_poses[p] = Σ_j c[j, p] vectors[j] + δ[j, p] vectors[J + j]
  void spread(float* d_poses) const {
    multiply({count,
              problem.padded,
              2 * problem.outputs,
              {couplings, problem.by_one.data(), problem.by_chunk.data()},
              {vectors, problem.padded},
              {rows, problem.by_padded.data(), Write::kReplace}});
    copy_rows<false>(count, problem.size, rows, problem.padded, d_poses + offset, step);
  }

  void softmax(float* logits) const {
    float* const end = logits + problem.outputs * kChunk;
    Vector largest = problem.leaky ? Vector{} : load(logits);
    for (float* row = logits; row < end; row += kChunk) largest = larger(load(row), largest);
    Vector total = problem.leaky ? exponential(-largest) : Vector{};
    for (float* row = logits; row < end; row += kChunk) {
      const Vector weight = exponential(load(row) - largest);
      store(row, weight);
      total += weight;
    }
    const Vector share = 1 / total;
    for (float* row = logits; row < end; row += kChunk) store(row, load(row) * share);
  }

  const Problem& problem;
  const Index number, own, step;
  float *const columns, *const rows;                  // the poses, as [D, chunk] and as [chunk, D]
  float *const couplings, *const d_logits;            // [J, chunk]
  float *const sums, *const vectors;                  // [J, D] and [2 J, D]
  Index start = 0, count = 0, width = 0, offset = 0;  // `width` is the count in whole vectors
};

}  // namespace

// (poses, sought) -> pooled
void shared_pool(Call& call) {
  const Problem problem(call);
  float* pooled = call.output(0, problem.sought.shape).data;
  problem.for_each(call, [&](Index number) {
    Chunk chunk(problem, number);
    chunk.for_each(pooled, [&] { chunk.pool(chunk.couplings); });
  });
}

// (poses, sought, d_pooled) -> d_poses, d_sought
void shared_pool_backward(Call& call) {
  const Problem problem(call);
  const float* d_pooled = call.input(2, problem.sought.shape).data;
  float* d_poses = call.output(0, problem.poses.shape).data;
  float* d_sought = call.output(1, problem.sought.shape).data;
  const Index outputs = problem.outputs, size = problem.size, padded = problem.padded;
  problem.for_each(call, [&](Index number) {
    Chunk chunk(problem, number);
    copy_rows<true>(outputs, size, d_pooled + chunk.own, problem.apart, chunk.vectors, padded);
    copy_rows<true>(outputs, size, problem.sought.data + chunk.own, problem.apart,
                    chunk.vectors + outputs * padded, padded);
    chunk.for_each(d_sought, [&] {
      const float* couplings = chunk.couplings;
      float* d_logits = chunk.d_logits;
      chunk.agree(d_pooled, d_logits);
      for (Index p = 0; p < chunk.width; p += kLanes) {
        Vector mean{};
        for (Index at = p; at < outputs * kChunk; at += kChunk) {
          mean += load(couplings + at) * load(d_logits + at);
        }
        for (Index at = p; at < outputs * kChunk; at += kChunk) {
          store(d_logits + at, load(couplings + at) * (load(d_logits + at) - mean));
        }
      }
      chunk.pool(d_logits);
      chunk.spread(d_poses);
    });
  });
}

}  // namespace capsjax
