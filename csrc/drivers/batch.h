// Copies a batch to and from a tile, with each lane a whole sequence. The same functions
// serve values and gradients. long_conv.h has the same for long convolutions.
#pragma once

#include "drivers/schedule.h"
#include "layers/graph.h"

namespace tsengine { namespace {

template <class T>
struct TileView {
  const Graph<T>& graph;
  const Tile<T>& tile;
  const Sequences<T>& sequences;

  // `array` is [series, steps, width].
  void read(const Array& array, T* rows) const {
    tile.read(rows, strides(array), [&](Index i) { return array.at<T>(sequences.series[i]); });
  }
  void write(const T* rows, const Array& array) const {
    tile.write(rows, strides(array), [&](Index i) { return array.at<T>(sequences.series[i]); });
  }

  void read(const State& state, T* rows) const {
    each_part(state, [&](const Array& part, Index offset) { read(part, rows + offset); });
  }
  void write(const T* rows, const State& state) const {
    each_part(state, [&](const Array& part, Index offset) { write(rows + offset, part); });
  }

 private:
  static Strides strides(const Array& array) {
    return {array.size[1], array.size[2], array.stride[1], array.stride[2]};
  }

  // Calls visit(one layer's h or c as [series, 1, units], its offset in the tile's state).
  template <class Visit>
  void each_part(const State& state, Visit visit) const {
    for (Index part = 0; part < 2; ++part) {
      const Array& all = state[part];
      for (Index layer = 0; all && layer < all.size[0]; ++layer) {
        const Index units = all.size[2], per_layer = graph.layout.initial.width / all.size[0];
        const Array one{all.at<T>(layer),
                        all.item_size,
                        {all.size[1], 1, units},
                        {all.stride[1], 0, all.stride[2]}};
        visit(one, (layer * per_layer + part * units) * tile.lanes());
      }
    }
  }
};

inline Index branches(const Batch&) { return 1; }
inline Index steps_slid(const Batch& batch, const GraphPlan& plan) {
  return batch.x.size[1] - plan.steps();
}
inline bool has_state(const Batch& batch) {
  return batch.initial[0] || batch.final[0] || batch.final[1];
}
inline bool wants_input_gradients(const Batch& gradients) {
  return gradients.x || gradients.initial[0];
}
inline Index wanted_input_rows(const Batch& gradients) {
  return gradients.x ? gradients.x.size[1] * gradients.x.size[2] : 0;
}

template <class T>
void read_inputs(const Batch& batch, TileView<T> view) {
  view.read(batch.x, view.tile.value(view.graph.layout.input));
  view.read(batch.initial, view.tile.value(view.graph.layout.initial));
}

template <class T>
void write_outputs(const Batch& batch, TileView<T> view) {
  view.write(view.tile.value(view.graph.output), batch.y);
  view.write(view.tile.value(view.graph.layout.final), batch.final);
}

template <class T>
void read_output_gradients(const Batch& gradients, TileView<T> view) {
  const Tile<T>& tile = view.tile;
  const Slot &output = view.graph.output, &final = view.graph.layout.final;
  if (gradients.y) view.read(gradients.y, tile.gradient(output));
  view.read(gradients.final, tile.gradient(final));
  // Padding lanes repeat a sequence, which must not count twice.
  for (const Slot& slot : {output, final}) {
    tile.fill_padding_lanes(tile.gradient(slot), slot.size(), 0);
  }
}

template <class T>
void write_input_gradients(const Batch& gradients, TileView<T> view) {
  if (gradients.x) view.write(view.tile.gradient(view.graph.layout.input), gradients.x);
  view.write(view.tile.gradient(view.graph.layout.initial), gradients.initial);
}

}}
