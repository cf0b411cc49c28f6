// How the two kinds of data travel to and from a tile. Both offer the same four functions, which
// serve values and gradients alike.
#pragma once

#include "drivers/schedule.h"
#include "layers/chain.h"

namespace tsengine { namespace {

template <class T>
struct TileView {
  const Chain<T>& chain;
  const Tile<T>& tile;
  const Sequence* sequences;

  // `array` is [series, steps, width], or [series, width] for a state.
  void read(const Array& array, const Slot& slot, T* rows, bool is_state = false) const {
    if (array) tile.read(rows, strides(array, slot, is_state), address(array));
  }
  void write(const T* rows, const Slot& slot, const Array& array, bool is_state = false) const {
    if (array) tile.write(rows, strides(array, slot, is_state), address(array));
  }

  // Calls visit(first lane, count, sequence of that lane) for each run of lanes from one series.
  template <class Visit>
  void for_each_series(Visit visit) const {
    for (Index first = 0, end = 0; first < tile.count(); first = end) {
      while (end < tile.count() && sequences[end].series == sequences[first].series) ++end;
      visit(first, end - first, sequences[first]);
    }
  }

 private:
  auto address(const Array& array) const {
    return [&](Index i) { return array.at<T>(sequences[i].series); };
  }
  static Strides strides(const Array& array, const Slot& slot, bool is_state) {
    return {slot.steps, slot.width, array.stride[1], array.stride[is_state ? 1 : 2]};
  }
};

// A batch: each lane is a whole sequence.

inline Index branches(const Batch&) { return 1; }
inline bool has_state(const Batch& batch) { return bool(batch.initial); }

template <class T>
void read_inputs(const Batch& batch, TileView<T> view) {
  const Layout& layout = view.chain.layout;
  view.read(batch.x, layout.input, view.tile.value(layout.input));
  view.read(batch.initial, layout.initial, view.tile.value(layout.initial), true);
}

template <class T>
void write_outputs(const Batch& batch, TileView<T> view) {
  const Slot &output = view.chain.output, &final = view.chain.layout.final;
  view.write(view.tile.value(output), output, batch.y);
  view.write(view.tile.value(final), final, batch.final, true);
}

template <class T>
void read_output_gradients(const Batch& gradients, TileView<T> view) {
  const Tile<T>& tile = view.tile;
  const Slot &output = view.chain.output, &final = view.chain.layout.final;
  view.read(gradients.y, output, tile.gradient(output));
  view.read(gradients.final, final, tile.gradient(final), true);
  // Spare lanes repeat a sequence, which must not count twice.
  for (const Slot& slot : {output, final}) {
    for (Index row = 0; tile.count() < tile.lanes() && row < slot.size(); ++row) {
      T* lanes = tile.gradient(slot) + row * tile.lanes();
      std::fill(lanes + tile.count(), lanes + tile.lanes(), T(0));
    }
  }
}

template <class T>
void write_input_gradients(const Batch& gradients, TileView<T> view) {
  const Layout& layout = view.chain.layout;
  view.write(view.tile.gradient(layout.input), layout.input, gradients.x);
  view.write(view.tile.gradient(layout.initial), layout.initial, gradients.initial, true);
}

// Signals: each lane is one position of the output, with the few input steps under it.

inline Index branches(const Signals& signals) { return signals.y.size[2]; }
inline bool has_state(const Signals&) { return false; }

// Calls visit(place in the tile's input, values in x, their stride, count) for all but padding.
template <class T, class Visit>
void for_each_input_run(const Signals& signals, TileView<T> view, Visit visit) {
  const Slot& input = view.chain.layout.input;
  const Array& x = signals.x;
  view.for_each_series([&](Index lane, Index count, const Sequence& sequence) {
    for (Index step = 0; step < input.steps; ++step) {
      const Index start = sequence.branch * signals.stride + step - signals.padding;
      const Index first = divide_up(std::max<Index>(0, -start), signals.stride);
      const Index end = std::min(count, divide_up(x.size[2] - start, signals.stride));
      for (Index channel = 0; first < end && channel < input.width; ++channel) {
        visit((step * input.width + channel) * view.tile.lanes() + lane + first,
              x.at<T>(sequence.series, channel, start + first * signals.stride),
              signals.stride * x.stride[2], end - first);
      }
    }
  });
}

// Calls visit(place in the tile's output, values in y, their stride, count).
template <class T, class Visit>
void for_each_output_run(const Signals& signals, TileView<T> view, Visit visit) {
  view.for_each_series([&](Index lane, Index count, const Sequence& sequence) {
    for (Index row = 0; row < view.chain.output.width; ++row) {
      visit(row * view.tile.lanes() + lane, signals.y.at<T>(sequence.series, row, sequence.branch),
            signals.y.stride[2], count);
    }
  });
}

template <class T>
auto gather_into(T* rows) {
  return [rows](Index at, const T* values, Index stride, Index count) {
    if (stride == 1) return copy(values, rows + at, count);
    for (Index i = 0; i < count; ++i) rows[at + i] = values[i * stride];
  };
}

template <class T>
void read_inputs(const Signals& signals, TileView<T> view) {
  const Slot& input = view.chain.layout.input;
  std::fill_n(view.tile.value(input), view.tile.size(input), T(0));
  for_each_input_run(signals, view, gather_into(view.tile.value(input)));
}

template <class T>
void write_outputs(const Signals& signals, TileView<T> view) {
  const T* rows = view.tile.value(view.chain.output);
  for_each_output_run(signals, view, [rows](Index at, T* values, Index, Index count) {
    copy(rows + at, values, count);  // a result is contiguous
  });
}

template <class T>
void read_output_gradients(const Signals& gradients, TileView<T> view) {
  for_each_output_run(gradients, view, gather_into(view.tile.gradient(view.chain.output)));
}

template <class T>
void write_input_gradients(const Signals& gradients, TileView<T> view) {
  const T* rows = view.tile.gradient(view.chain.layout.input);
  for_each_input_run(gradients, view, [rows](Index at, T* values, Index stride, Index count) {
    for (Index i = 0; i < count; ++i) values[i * stride] += rows[at + i];
  });
}

}}
