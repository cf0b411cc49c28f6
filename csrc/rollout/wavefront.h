// For a few rollouts of a recurrent network that starts from zero in each window.
//
// The windows of one forecast overlap, and all read the same value at the same moment. As
// neighbouring lanes of a graph that takes one step, they need window + steps - 1 turns, and not
// window * steps. Each lane does the arithmetic of its window alone, so the bits are the same.
#pragma once

#include "tile/tile.h"

namespace tsengine { namespace {

// Each forecast has `slots` lanes, and runs its window number w in slot w % slots.
struct Wavefront {
  Index window, advance, passes, slots;

  Wavefront(Index window, Index advance, Index steps)
      : window(window),
        advance(advance),
        passes(divide_up(steps, advance)),
        slots(std::min(divide_up(window, advance), passes)) {}

  // Zeroes the state in the slot whose window starts at this turn, if one does.
  template <class T>
  void restart(const Tile<T>& tile, const Slot& state, Index turn) const {
    if (turn % advance || turn / advance >= passes) return;
    const Index lanes = tile.lanes();
    for (Index lane = turn / advance % slots; lane < tile.count(); lane += slots) {
      T* const values = tile.value(state) + lane;
      for (Index row = 0; row < state.width; ++row) values[row * lanes] = 0;
    }
  }

  // Gives all the slots the output of the one whose window ends before forecast `step`.
  template <class T>
  void share(const Tile<T>& tile, const Slot& output, Index step) const {
    const Index finished = step / advance % slots;
    for (Index row = 0; row < output.size(); ++row) {
      T* values = tile.value(output) + row * tile.lanes();
      for (Index lane = 0; lane < tile.count(); lane += slots)
        std::fill_n(values + lane, slots, T(values[lane + finished]));
    }
  }
};

}}
