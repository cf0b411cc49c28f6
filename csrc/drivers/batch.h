// How a batch travels to and from a tile, with each lane a whole sequence. The same functions
// serve values and gradients. signals.h has their counterparts for long signals.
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

 private:
  auto address(const Array& array) const {
    return [&](Index i) { return array.at<T>(sequences[i].series); };
  }
  static Strides strides(const Array& array, const Slot& slot, bool is_state) {
    return {slot.steps, slot.width, array.stride[1], array.stride[is_state ? 1 : 2]};
  }
};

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

}}
