// What a kernel is given: float32 arrays in row-major order, named options, and threads.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "team.h"

namespace capsjax {

using Index = std::int64_t;
using Shape = std::vector<Index>;

// In an expected shape, an axis of any length but zero.
constexpr Index kAny = -1;

inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

struct Array {
  float* data;
  Shape shape;

  Index operator[](int axis) const { return shape[axis]; }
  Index size() const {
    return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
  }
};

// Each accessor throws std::invalid_argument if the call does not have what is asked for.
class Call {
 public:
  virtual Array input(int position, const Shape& expected) const = 0;
  virtual Array output(int position, const Shape& expected) const = 0;
  // An array that may be left out, by passing an empty one. Its data are then null.
  virtual Array optional_input(int position, const Shape& expected) const = 0;
  virtual Array optional_output(int position, const Shape& expected) const = 0;
  virtual Index option(const char* name, Index least, Index most = INT32_MAX) const = 0;
  virtual std::vector<Index> list(const char* name) const = 0;
  virtual Team& team() = 0;

 protected:
  ~Call() = default;
};

// kernels.cc has the names.
void run_kernel(const std::string& name, Call& call);

}  // namespace capsjax
