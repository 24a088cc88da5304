// Shares tasks between the calling thread and XLA's pool.
//
// Which thread takes a task is left to chance. So no two tasks of one `for_each` may write to the
// same place, and how sums are split into tasks may depend on the shapes alone. Results then have
// the same bits for any number of threads.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace capsjax {

class Team {
 public:
  using Task = std::function<void(std::int64_t)>;
  // It may run the work on any thread, the caller's included, and at once, late or never.
  using Schedule = std::function<void(std::function<void()>)>;

  Team(std::int64_t threads, Schedule schedule);
  ~Team();

  std::int64_t threads() const { return threads_; }

  // Runs task(0) to task(count - 1), and returns when all have ended. If any throws, so does this.
  void for_each(std::int64_t count, const Task& task);

 private:
  struct Queue;
  std::int64_t threads_;
  Schedule schedule_;
  std::shared_ptr<Queue> queue_;  // a helper may not start until the team is gone
};

// This thread's working memory, aligned to a cache line, until its next call. It is not cleared.
float* workspace(std::int64_t floats);
// The same, but apart from that, for a caller to lend to its tasks.
float* shared_workspace(std::int64_t floats);

}  // namespace capsjax
