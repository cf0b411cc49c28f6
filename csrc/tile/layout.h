// Where each value of a chain lies among a tile's rows.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// Rows that hold [steps, width] values.
struct Slot {
  Index row = 0, steps = 0, width = 0;
  bool slides = false;    // it is part of the input window, which moves on during a rollout
  bool is_input = false;  // it is the input window, scaled or not: no weight comes before it

  Index size() const { return steps * width; }
  Slot part(Index first, Index count) const { return {row + first, 1, count, slides, is_input}; }
  Slot step(Index number) const { return part(number * width, width); }
  Slot flat() const { return part(0, size()); }
};

// A scaled window, with its center and scale: one row for each channel.
struct Scaled {
  Slot window, center, scale;
};

struct Mode {
  bool backward = false;  // keep what the backward pass reads
  bool stateful = false;  // recurrent layers start from the tile's state, and store their final one
  Index lookahead = 0;    // spare steps after the window, for it to slide into
};

// Layers take their rows from it as they are built, first to last.
struct Layout {
  const ChainPlan& plan;
  const Mode mode;
  Index rows = 0;
  double work = 0;  // about the multiply-adds in one forward pass of one sequence
  Slot input, initial, final;
  std::vector<std::pair<Index, Index>> zeroed;  // runs of rows; the first is the input alone
  std::vector<Scaled> scalings;                 // the input, then each scaling that is still open

  Layout(const ChainPlan& plan, Mode mode) : plan(plan), mode(mode) {
    input = allocate(plan.steps + mode.lookahead, plan.channels);
    input.steps = plan.steps, input.slides = input.is_input = true;
    initial = allocate(1, plan.state_size, !mode.stateful);
    final = mode.backward && mode.stateful ? allocate(1, plan.state_size) : initial;
    scalings.push_back({input, {}, {}});
  }

  // Gradients are added to, so they start from zero. The first `unzeroed` steps need not, as
  // theirs are overwritten or never read.
  Slot allocate(Index steps, Index width, Index unzeroed = 0) {
    const Slot slot{rows, steps, width};
    rows += slot.size();
    if (unzeroed > 0 || zeroed.size() < 2) zeroed.push_back({slot.row + unzeroed * width, 0});
    zeroed.back().second = rows;
    return slot;
  }

  // The next `width` values of the state: where they start, and where they end up.
  std::pair<Slot, Slot> take_state(Index width) {
    const Index at = std::exchange(state_taken_, state_taken_ + width);
    return {{initial.row + at, 1, width}, {final.row + at, 1, width}};
  }

 private:
  Index state_taken_ = 0;
};

}}
