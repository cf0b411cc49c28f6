// Where each value of a graph lies among a tile's rows.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// Each region numbers its rows from zero.
enum class Region : unsigned char {
  scratch,
  window,  // the scratch rows of the input, which move on during a rollout
  saved,   // what a backward pass reads and would take long to compute again
};

template <class Value>
struct ByRegion {
  Value values[3];

  TSENGINE_INLINE Value& operator[](Region region) { return values[int(region)]; }
  TSENGINE_INLINE Value operator[](Region region) const { return values[int(region)]; }
};

// A value is saved if it takes this many multiply-adds. Fewer are quicker than storing it outside
// the L2 cache and loading it again.
constexpr Index kWorthSaving = 24;

// Rows that hold [steps, width] values.
struct Slot {
  Index row = 0, steps = 0, width = 0;
  Region region = Region::scratch;
  bool reads_input = true, trainable = true;  // what it depends on, and so may need a gradient for
  // Of a view that only products read: the rows from a value to the next, and from a step to the
  // next beyond `width`.
  Index stride = 1, skew = 0;

  Index size() const { return steps * width; }
  Slot part(Index first, Index count) const {
    return {row + first, 1, count, region, reads_input, trainable};
  }
  Slot step(Index number) const { return part(number * (width + skew), width); }
  Slot steps_from(Index first, Index count) const {
    Slot some = step(first);
    some.steps = count;
    return some;
  }
  Slot flat() const { return part(0, size()); }
};

struct Mode {
  bool backward = false;  // keep what the backward pass reads
  bool stateful = false;  // recurrent layers start from the tile's state, and store their final one
  Index lookahead = 0;    // spare steps after the window, for it to slide into
  Index spare_rows = 0;   // for the driver's own use
};

// Layers take their rows from it as they are built, first to last. Without a backward pass, rows
// are used again once nothing reads them, so that a deep graph stays in the cache.
struct Layout {
  static constexpr Index kForever = std::numeric_limits<Index>::max();

  const GraphPlan& plan;
  const Mode mode;
  Index rows = 0, saved_rows = 0;
  double work = 0;  // about the multiply-adds in one forward pass of one sequence
  Slot input, initial, final, spare;
  std::vector<Slot> zeroed;  // gradients; the first is the input alone

  Layout(const GraphPlan& plan, Mode mode) : plan(plan), mode(mode) {
    input = allocate_lasting(plan.steps() + mode.lookahead, plan.channels);
    input.steps = plan.steps(), input.region = Region::window, input.trainable = false;
    initial = allocate_lasting(1, plan.state_size, !mode.stateful);
    // Also without a state, or a backward pass with none would get other tiles than its forward.
    final = mode.backward ? allocate_lasting(1, plan.state_size) : initial;
    spare = allocate_lasting(1, mode.spare_rows, 1);
  }

  // What is allocated from here on belongs to this stage.
  void start_stage(Index stage, Index last_reader) {
    const auto is_free = [=](const Lease& lease) { return lease.until < stage; };
    leases_.erase(std::remove_if(leases_.begin(), leases_.end(), is_free), leases_.end());
    stage_ = stage, until_ = last_reader;
  }

  // A layer whose backward pass leaves its values as they are calls this before it allocates.
  void save_if_costly(Index work_per_value) {
    if (saves_ && work_per_value >= kWorthSaving) region_ = Region::saved;
  }
  // Returns whether the stage's values are saved.
  bool end_stage() { return std::exchange(region_, Region::scratch) == Region::saved; }

  // Rows that last until the stage's output has been read. Gradients are added to, so they start
  // from zero. The first `unzeroed` steps need not, as theirs are overwritten or never read.
  Slot allocate(Index steps, Index width, Index unzeroed = 0) {
    if (mode.backward || until_ == kForever) return allocate_lasting(steps, width, unzeroed);
    Slot slot{0, steps, width};
    auto next = leases_.begin();
    for (; next != leases_.end() && next->first < slot.row + slot.size(); ++next)
      slot.row = next->end;
    leases_.insert(next, {slot.row, slot.row + slot.size(), until_});
    rows = std::max(rows, slot.row + slot.size());
    return slot;
  }

  // The rows of `x`, if it has this shape and no later stage reads it, or else new ones.
  Slot allocate_in_place_of(const Slot& x, Index steps, Index width) {
    if (until_ == kForever) return allocate(steps, width);
    for (Lease& lease : leases_) {
      const bool is_x = lease.first == x.row && lease.end == x.row + x.size();
      if (!is_x || lease.until != stage_ || x.steps != steps || x.width != width) continue;
      lease.until = until_;
      return {x.row, steps, width};
    }
    return allocate(steps, width);
  }

  // Rows that keep their values from one pass to the next.
  Slot allocate_lasting(Index steps, Index width, Index unzeroed = 0) {
    Index& end = region_ == Region::saved ? saved_rows : rows;
    const Slot slot{end, steps, width, region_};
    end += slot.size();
    if (!mode.backward) {
      leases_.push_back({slot.row, rows, kForever});
      return slot;
    }
    if (unzeroed > 0 || zeroed.size() < 2 || zeroed.back().region != region_)
      zeroed.push_back(slot.part(unzeroed * width, 0));
    zeroed.back().width = end - zeroed.back().row;
    return slot;
  }

  // With a backward pass: rows that are neither saved nor zeroed.
  Slot allocate_scratch(Index steps, Index width) {
    const Region region = std::exchange(region_, Region::scratch);
    const Slot slot = allocate_lasting(steps, width, steps);
    region_ = region;
    return slot;
  }

  // A copy that counts its own work, and whose new rows are those of the next `allocate_scratch`.
  Layout for_temporaries() const {
    Layout other = *this;
    other.saves_ = false, other.work = 0;
    return other;
  }

  // The next `width` values of the state: where they start, and where they end up.
  std::pair<Slot, Slot> take_state(Index width) {
    const Index at = std::exchange(state_taken_, state_taken_ + width);
    return {{initial.row + at, 1, width}, {final.row + at, 1, width}};
  }

 private:
  struct Lease {
    Index first, end, until;
  };

  std::vector<Lease> leases_;  // in the order of their rows
  Index stage_ = 0, until_ = 0, state_taken_ = 0;
  Region region_ = Region::scratch;
  bool saves_ = mode.backward;
};

}}
