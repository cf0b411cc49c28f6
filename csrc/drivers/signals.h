// How long signals travel to and from a tile. Each lane is one position of the output, with the
// few input steps under it, so a signal of any length needs no more memory and fills all lanes.
#pragma once

#include "drivers/batch.h"

namespace tsengine { namespace {

inline Index branches(const Signals& signals) { return signals.y.size[2]; }
inline bool has_state(const Signals&) { return false; }

// Calls visit(first lane, count, that lane's sequence) for each run of lanes from one signal.
template <class T, class Visit>
void for_each_signal(TileView<T> view, Index positions, Visit visit) {
  for (Index lane = 0, count; lane < view.tile.count(); lane += count) {
    count = std::min(view.tile.count() - lane, positions - view.sequences[lane].branch);
    visit(lane, count, view.sequences[lane]);
  }
}

// Calls visit(place in the tile's input, values in x, their stride, count) for all but padding.
template <class T, class Visit>
void for_each_input_run(const Signals& signals, TileView<T> view, Visit visit) {
  const Slot& input = view.chain.layout.input;
  const Array& x = signals.x;
  const Index lanes = view.tile.lanes(), hop = signals.stride;
  for_each_signal(view, branches(signals), [&](Index lane, Index count, const Sequence& sequence) {
    for (Index step = 0; step < input.steps; ++step) {
      const Index start = sequence.branch * hop + step - signals.before;
      const Index first = divide_up(std::max<Index>(0, -start), hop);
      const Index inside = std::min(count, divide_up(x.size[2] - start, hop)) - first;
      if (inside <= 0) continue;
      const Index place = step * input.width * lanes + lane + first;
      T* const values = x.at<T>(sequence.series, 0, start + first * hop);
      with_stride(hop * x.stride[2], [&](auto stride) {
        for (Index k = 0; k < input.width; ++k) {
          visit(place + k * lanes, values + k * x.stride[1], stride, inside);
        }
      });
    }
  });
}

// Calls visit(place in the tile's output, values in y, their stride, count).
template <class T, class Visit>
void for_each_output_run(const Signals& signals, TileView<T> view, Visit visit) {
  const Array& y = signals.y;
  for_each_signal(view, branches(signals), [&](Index lane, Index count, const Sequence& sequence) {
    for (Index row = 0; row < view.chain.output.width; ++row) {
      T* const values = y.at<T>(sequence.series, row, sequence.branch);
      visit(row * view.tile.lanes() + lane, values, y.stride[2], count);
    }
  });
}

// A tile takes a short piece of each channel, which is no pattern that the processor would follow.
template <class T>
void prefetch_next_stretch(const Signals& signals, TileView<T> view) {
  const Sequence& last = view.sequences[view.tile.count() - 1];
  const bool ends = last.branch + 1 == branches(signals);
  const Index series = last.series + ends, start = ends ? 0 : (last.branch + 1) * signals.stride;
  const Index end = std::min(signals.x.size[2], start + view.tile.count() * signals.stride);
  for (Index k = 0; series < signals.x.size[0] && k < signals.x.size[1]; ++k) {
    for (Index i = start; i < end; i += 64 / sizeof(T))
      __builtin_prefetch(signals.x.at<T>(series, k, i));
  }
}

template <class T>
void read_inputs(const Signals& signals, TileView<T> view) {
  const Slot& input = view.chain.layout.input;
  T* const rows = view.tile.value(input);
  std::fill_n(rows, view.tile.size(input), T(0));
  prefetch_next_stretch(signals, view);
  for_each_input_run(signals, view, [=](Index at, const T* values, auto stride, Index count) {
    TSENGINE_SIMD
    for (Index i = 0; i < count; ++i) rows[at + i] = values[i * stride];
  });
}

template <class T>
void write_outputs(const Signals& signals, TileView<T> view) {
  const T* const rows = view.tile.value(view.chain.output);
  for_each_output_run(signals, view, [=](Index at, T* values, Index, Index count) {
    copy(rows + at, values, count);  // a result is contiguous
  });
}

template <class T>
void read_output_gradients(const Signals& gradients, TileView<T> view) {
  T* const rows = view.tile.gradient(view.chain.output);
  for_each_output_run(gradients, view, [=](Index at, const T* values, Index stride, Index count) {
    copy_strided(values, stride, rows + at, count);
  });
}

template <class T>
void write_input_gradients(const Signals& gradients, TileView<T> view) {
  const T* const rows = view.tile.gradient(view.chain.layout.input);
  for_each_input_run(gradients, view, [=](Index at, T* values, auto stride, Index count) {
    for (Index i = 0; i < count; ++i) values[i * stride] += rows[at + i];
  });
}

}}
