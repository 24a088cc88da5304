// How a convolution's tiles are shared out between tasks.
//
// A task takes one *part* of the tiles, a *chunk* at a time, in memory of its own. The parts depend
// on the shapes alone. Where there are fewer of them than threads, tasks also share out the
// channels that they write, which splits no sum.
#pragma once

#include "convolution.h"

namespace capsjax {

// Ranges of channels are multiples of this, which is also the width of a prepared kernel's blocks.
constexpr Index kChannelsInUnit = std::max<Index>(32, kBlockVectors* kLanes);

class Schedule {
 public:
  // If tiles `add` to pixels that they share, parts that cut an example take turns.
  Schedule(Call& call, const Convolution& sizes, Index most_parts, Index channels, bool add)
      : tiles_(sizes.tiles()), channels_(channels) {
    const Index usual = call.option("chunk", 1), example = sizes.tiles_in_example();
    Index wanted = 1;
    while (2 * wanted <= most_parts && 2 * wanted * usual <= tiles_ + tiles_ / 2) wanted *= 2;
    part = divide_up(tiles_, wanted);
    if (add && sizes.reach()) {
      const bool has_enough_examples = sizes.batch >= std::min<Index>(wanted, 8);
      part = has_enough_examples ? round_up(part, example) : std::max(part, sizes.reach());
      turns_ = part % example ? 2 : 1;
    }
    chunk = divide_up(part, std::max<Index>(1, (part + usual / 2) / usual));
    const Index for_all = divide_up(call.team().threads(), divide_up(parts(), turns_));
    ranges_ = std::clamp<Index>(channels / kChannelsInUnit, 1, for_all);
  }

  // For a call that sums nothing over its tiles, and loses nothing by small chunks.
  void keep_all_busy(Index threads) {
    chunk = std::min(chunk, part = std::min(part, divide_up(tiles_, divide_up(threads, ranges_))));
  }

  Index parts() const { return divide_up(tiles_, part); }

  // Calls work(number of the part, its tiles, channels) for each task.
  template <typename Work>
  void run(Team& team, Work work) const {
    for (Index turn = 0; turn < turns_; ++turn) {
      team.for_each(divide_up(parts() - turn, turns_) * ranges_, [&](Index task) {
        const Index number = task / ranges_ * turns_ + turn;
        const Range tiles{number * part, std::min(tiles_, (number + 1) * part)};
        work(number, tiles, part_of(channels_, ranges_, task % ranges_, kChannelsInUnit));
      });
    }
  }

  Index part, chunk;  // their numbers of tiles

 private:
  Index tiles_, channels_, ranges_, turns_ = 1;
};

}  // namespace capsjax
