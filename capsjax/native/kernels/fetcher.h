// Asks for memory before it is needed, a little at a time, while a product keeps the core busy.
#pragma once

#include <vector>

#include "vector.h"

namespace capsjax {

class Fetcher {
 public:
  // `count` runs of `length` floats, which start `step` apart. The latest to be added come first.
  void add(const float* data, Index length, Index count = 1, Index step = 0) {
    if (data && length > 0) waiting_.push_back({data, length, count, step});
  }

  void clear() { waiting_.clear(); }

  // About this many cache lines.
  CAPSJAX_INLINE void fetch(Index lines) {
    for (Index floats = lines * kFloatsInCacheLine; floats > 0 && !waiting_.empty();) {
      Runs& runs = waiting_.back();
      const float* data = runs.data;
      const Index step = runs.step, length = runs.length;
      if (runs.count == 1 && length > floats) {
        runs.data += floats, runs.length -= floats;
        return fetch_run(data, floats);
      }
      Index count = runs.count;
      for (; count && floats > 0; --count, floats -= length, data += step) fetch_run(data, length);
      runs.data = data, runs.count = count;
      if (!count) waiting_.pop_back();
    }
  }

 private:
  static CAPSJAX_INLINE void fetch_run(const float* data, Index length) {
    for (Index at = 0; at < length; at += kFloatsInCacheLine) __builtin_prefetch(data + at, 0, 2);
  }

  struct Runs {
    const float* data;
    Index length, count, step;
  };
  std::vector<Runs> waiting_;
};

}  // namespace capsjax
