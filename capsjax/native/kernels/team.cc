// The caller draws tasks from the same counter as its helpers, so it never waits for a helper that
// has not started. Helpers stay between one `for_each` and the next, as waking them is slow.
#include "team.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <new>
#include <thread>
#include <vector>

namespace capsjax {

struct Team::Queue {
  // Tasks are numbered on from one `for_each` to the next. The current one has [first, end).
  std::atomic<std::int64_t> next{0}, end{0}, done{0};
  std::atomic<bool> is_closed{false}, is_out_of_memory{false};
  std::int64_t first = 0;
  const Task* task = nullptr;

  void drain() {
    for (std::int64_t number = next; number < end;) {
      if (!next.compare_exchange_weak(number, number + 1)) continue;
      try {
        (*task)(number - first);
      } catch (const std::bad_alloc&) {
        is_out_of_memory = true;
      }
      ++done;
      number = next;
    }
  }
};

Team::Team(std::int64_t threads, Schedule schedule)
    : threads_(std::max<std::int64_t>(threads, 1)),
      schedule_(std::move(schedule)),
      queue_(std::make_shared<Queue>()) {}

Team::~Team() { queue_->is_closed = true; }

void Team::for_each(std::int64_t count, const Task& task) {
  queue_->task = &task;
  queue_->first = queue_->end;
  queue_->end += count;
  for (; helpers_ + 1 < std::min(threads_, count); ++helpers_) {
    std::fenv_t callers;  // whether tiny numbers are flushed to zero is a setting of each thread
    std::fegetenv(&callers);
    schedule_([queue = queue_, callers] {
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&callers);
      for (; !queue->is_closed; std::this_thread::yield()) queue->drain();
      std::fesetenv(&own);
    });
  }
  queue_->drain();
  while (queue_->done < queue_->end) std::this_thread::yield();
  if (queue_->is_out_of_memory) throw std::bad_alloc();
}

float* workspace(std::int64_t floats) {
  struct alignas(64) Line {
    float values[16];
  };
  thread_local std::vector<Line> lines;
  const std::size_t needed = floats / 16 + 1;
#if defined(__SANITIZE_ADDRESS__)
  lines = std::vector<Line>(needed);  // of the exact size, so that an overrun is seen
#endif
  if (lines.size() < needed) lines = std::vector<Line>(needed);
  return reinterpret_cast<float*>(lines.data());
}

}  // namespace capsjax
