// The caller draws tasks from the same counter as its helpers, so it never waits for a helper that
// has not started. Nor does a helper depend on the caller: it stays a moment for the next
// `for_each`, as waking it is slow, and then gives its thread back to the pool.
#include "team.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <exception>
#include <thread>
#include <vector>

namespace capsjax {

// Many times what it takes to wake a thread, so that calling a helper back costs little.
constexpr std::chrono::milliseconds kLongestIdle{1};
// Between kernels XLA may want the thread, so it stays only for one that follows at once.
constexpr std::chrono::microseconds kLongestIdleBetweenKernels{40};

struct Team::Queue {
  // Tasks are numbered on from one `for_each` to the next. The current one has [first, end).
  std::atomic<std::int64_t> next{0}, end{0}, done{0};
  std::atomic<std::int64_t> helpers{0};  // scheduled, and not yet gone
  std::atomic<bool> is_closed{false}, has_failed{false};
  std::exception_ptr failure;  // the first
  std::int64_t first = 0;
  const Task* task = nullptr;

  void drain() {
    for (std::int64_t number = next; number < end;) {
      if (!next.compare_exchange_weak(number, number + 1)) continue;
      try {
        (*task)(number - first);
      } catch (...) {
        if (!has_failed.exchange(true)) failure = std::current_exception();
      }
      ++done;
      number = next;
    }
  }

  void help() {
    using Clock = std::chrono::steady_clock;
    for (;;) {
      drain();
      auto now = Clock::now(), was_open = now;
      for (const auto deadline = now + kLongestIdle; next >= end; now = Clock::now()) {
        if (!is_closed) was_open = now;
        if (now > std::min(deadline, was_open + kLongestIdleBetweenKernels)) break;
        std::this_thread::yield();
      }
      if (next < end) continue;
      --helpers;
      if (next >= end) return;
      ++helpers;  // a `for_each` began just now, and may have counted on this helper
    }
  }
};

Team::Team(std::int64_t threads, Schedule schedule)
    : threads_(std::max<std::int64_t>(threads, 1)), schedule_(std::move(schedule)) {
  // A thread keeps its queue, and so any helpers that have stayed from its last kernel.
  thread_local const auto queue = std::make_shared<Queue>();
  queue_ = queue;
  queue_->is_closed = queue_->has_failed = false;
}

Team::~Team() { queue_->is_closed = true; }

void Team::for_each(std::int64_t count, const Task& task) {
  queue_->task = &task;
  queue_->first = queue_->end;
  queue_->end += count;
  for (auto wanted = std::min(threads_, count) - 1 - queue_->helpers; wanted > 0; --wanted) {
    std::fenv_t callers;  // whether tiny numbers are flushed to zero is a setting of each thread
    std::fegetenv(&callers);
    ++queue_->helpers;
    schedule_([queue = queue_, callers, caller = std::this_thread::get_id()] {
      // A pool whose queue is full runs this on the caller's thread, where it can be of no help.
      if (std::this_thread::get_id() == caller) {
        --queue->helpers;
        return;
      }
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&callers);
      queue->help();
      std::fesetenv(&own);
    });
  }
  queue_->drain();
  while (queue_->done < queue_->end) std::this_thread::yield();
  if (queue_->has_failed) std::rethrow_exception(queue_->failure);
}

namespace {

struct alignas(64) Line {
  float values[16];
};

float* at_least(std::vector<Line>& lines, std::int64_t floats) {
  const std::size_t needed = floats / 16 + 1;
#if defined(__SANITIZE_ADDRESS__)
  lines = std::vector<Line>(needed);  // of the exact size, so that an overrun is seen
#endif
  if (lines.size() < needed) lines = std::vector<Line>(needed);
  return reinterpret_cast<float*>(lines.data());
}

}  // namespace

float* workspace(std::int64_t floats) {
  thread_local std::vector<Line> lines;
  return at_least(lines, floats);
}

float* shared_workspace(std::int64_t floats) {
  thread_local std::vector<Line> lines;
  return at_least(lines, floats);
}

}  // namespace capsjax
