// The squash of capsules [N, D].
#include "squash.h"

#include "call.h"
#include "transpose.h"

namespace capsjax {
namespace {

constexpr Index kFloatsInTask = 1 << 14;

// Calls visit(offset, count, lanes) for a vector of capsules at a time, and writes what it leaves
// in their place. There is room for as much again after them.
template <typename Visit>
void for_each_vector_of_capsules(Call& call, const Array& capsules, Visit visit) {
  const Index count = capsules[0], size = capsules[1];
  const Index in_task = round_up(divide_up(kFloatsInTask, size), kLanes);
  float* results = call.output(0, capsules.shape).data;
  call.team().for_each(divide_up(count, in_task), [&](Index task) {
    Vector* x = reinterpret_cast<Vector*>(workspace(2 * size * kLanes));
    for (Index n = task * in_task; n < std::min(count, (task + 1) * in_task); n += kLanes) {
      to_lanes(capsules.data + n * size, size, count - n, size, x);
      visit(n * size, count - n, x);
      from_lanes(x, count - n, size, results + n * size, size);
    }
  });
}

}  // namespace

// capsules -> squashed
void squash(Call& call) {
  const Array capsules = call.input(0, {kAny, kAny});
  const Index size = capsules[1];
  for_each_vector_of_capsules(call, capsules,
                              [=](Index, Index, Vector* x) { squash_lanes(x, size, x); });
}

// (capsules, d_squashed) -> d_capsules
void squash_backward(Call& call) {
  const Array capsules = call.input(0, {kAny, kAny});
  const float* d_squashed = call.input(1, capsules.shape).data;
  const Index size = capsules[1];
  for_each_vector_of_capsules(call, capsules, [=](Index at, Index count, Vector* x) {
    to_lanes(d_squashed + at, size, count, size, x + size);
    squash_lanes_backward(x, x + size, size);
  });
}

}  // namespace capsjax
