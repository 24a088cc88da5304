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
constexpr std::int64_t kMostSeats = 64;

struct Team::Queue {
  // Tasks are numbered on from one `for_each` to the next. The current one's stop at `end`.
  std::atomic<std::int64_t> next{0}, end{0}, done{0};
  std::atomic<std::int64_t> helpers{0};  // scheduled, and not yet gone
  std::atomic<bool> is_closed{false}, has_failed{false};
  std::exception_ptr failure;  // the first
  const Task* task = nullptr;

  // Each thread begins with the tasks of its own seat. From one kernel to the next it so keeps to
  // the same examples, which its caches still hold.
  struct alignas(64) Seat {
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  } seats[kMostSeats];
  std::int64_t seats_in_use = 1;

  // For a thread that has drawn a number, and so is owed a task.
  std::int64_t take(std::int64_t seat) {
    for (;; ++seat) {
      Seat& own = seats[seat % seats_in_use];
      if (const std::int64_t number = own.next++; number < own.end) return number;
    }
  }

  void drain(std::int64_t seat) {
    for (std::int64_t number = next; number < end;) {
      if (!next.compare_exchange_weak(number, number + 1)) continue;
      try {
        (*task)(take(seat));
      } catch (...) {
        if (!has_failed.exchange(true)) failure = std::current_exception();
      }
      ++done;
      number = next;
    }
  }

  void help(std::int64_t seat) {
    using Clock = std::chrono::steady_clock;
    for (;;) {
      drain(seat);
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
  const std::int64_t seats = queue_->seats_in_use = std::min(threads_, kMostSeats);
  for (std::int64_t seat = 0; seat < seats; ++seat) {
    queue_->seats[seat].next = (count * seat + seats - 1) / seats;
    queue_->seats[seat].end = (count * (seat + 1) + seats - 1) / seats;
  }
  queue_->end += count;
  for (auto wanted = std::min(threads_, count) - 1 - queue_->helpers; wanted > 0; --wanted) {
    std::fenv_t callers;  // whether tiny numbers are flushed to zero is a setting of each thread
    std::fegetenv(&callers);
    const std::int64_t seat = ++queue_->helpers;
    schedule_([queue = queue_, seat, callers, caller = std::this_thread::get_id()] {
      // A pool whose queue is full runs this on the caller's thread, where it can be of no help.
      if (std::this_thread::get_id() == caller) {
        --queue->helpers;
        return;
      }
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&callers);
      queue->help(seat);
      std::fesetenv(&own);
    });
  }
  queue_->drain(0);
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
