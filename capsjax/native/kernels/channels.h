// What is done to feature maps channel by channel, in whichever pass has them at hand.
#pragma once

#include <limits>

#include "call.h"
#include "slab.h"

namespace capsjax {

// What ReLU, or its absence, cuts values off at.
inline Vector floor_of(bool rectifies) {
  return splat(rectifies ? 0 : -std::numeric_limits<float>::infinity());
}

// relu(x · factor + offset), which is how a batch norm and its ReLU reach the next layer.
struct Activation {
  // The call's optional input [2, C] has the factors and the offsets.
  Activation(const Call& call, int position, Index channels, const char* option)
      : factors(call.optional_input(position, {2, channels}).data),
        offsets(factors ? factors + channels : nullptr),
        rectifies(call.option(option, 0, 1)) {}

  bool does_nothing() const { return !factors && !rectifies; }

  // For the channels from `first` on.
  Activation from(Index first) const {
    Activation own = *this;
    if (factors) own.factors += first, own.offsets += first;
    return own;
  }

  const float *factors, *offsets;
  bool rectifies;
};

// Two sums over the pixels for each channel. Each part of the pixels has its own, and they are
// added up in order.
class ChannelSums {
 public:
  ChannelSums(Index parts, Index channels)
      : channels_(channels),
        step_(round_up(channels, kFloatsInCacheLine) + kFloatsInCacheLine),
        sums_(2 * parts * step_) {}

  struct Part {
    float* sums = nullptr;  // which then counts nothing
    Index step = 0;

    Part from(Index first) const { return {sums ? sums + first : sums, step}; }

    template <typename Channels>
    CAPSJAX_INLINE void add(Channels channels, const typename Channels::Values& first,
                            const typename Channels::Values& second) const {
      if (sums) channels.whole().add(sums, first), channels.whole().add(sums + step, second);
    }
  };

  Part operator[](Index part) { return {&sums_[2 * part * step_], step_}; }

  // Into [2, C], unless that is null.
  void write(float* target) const {
    if (!target) return;
    std::fill_n(target, 2 * channels_, 0.0f);
    for (Index row = 0; row * step_ < Index(sums_.size()); ++row) {
      for_each_vector(channels_, [&](Index at, auto... lanes) {
        add_to(target + row % 2 * channels_ + at, load(&sums_[row * step_ + at]), lanes...);
      });
    }
  }

 private:
  Index channels_, step_;
  std::vector<float> sums_;
};

}  // namespace capsjax
