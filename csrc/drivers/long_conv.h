// Copies long series to and from a tile, for convolution. Each lane is one position of the output,
// with the few input steps under it, so a series of any length needs no more memory and fills all
// lanes.
#pragma once

#include "drivers/batch.h"

namespace tsengine { namespace {

inline Index branches(const ConvBatch& batch) { return batch.y.size[2]; }
inline Index steps_slid(const ConvBatch&, const GraphPlan&) { return 0; }
inline bool has_state(const ConvBatch&) { return false; }
inline bool wants_input_gradients(const ConvBatch&) { return true; }
inline Index wanted_input_rows(const ConvBatch&) { return std::numeric_limits<Index>::max(); }

// Calls visit(first lane, count, that lane's sequence) for each run of lanes from one series.
template <class T, class Visit>
void for_each_series_run(TileView<T> view, Index positions, Visit visit) {
  for (Index lane = 0, count; lane < view.tile.count(); lane += count) {
    count = std::min(view.tile.count() - lane, positions - view.sequences[lane].branch);
    visit(lane, count, view.sequences[lane]);
  }
}

// Calls visit(offset in the tile's input, values in x, their stride, count) for all but padding.
template <class T, class Visit>
void for_each_input_run(const ConvBatch& batch, TileView<T> view, Visit visit) {
  const Slot& input = view.graph.layout.input;
  const Array& x = batch.x;
  const Index lanes = view.tile.lanes(), hop = batch.stride;
  for_each_series_run(
      view, branches(batch), [&](Index lane, Index count, const Sequence& sequence) {
        for (Index step = 0; step < input.steps; ++step) {
          const Index start = sequence.branch * hop + step - batch.before;
          const Index first = divide_up(std::max<Index>(0, -start), hop);
          const Index inside = std::min(count, divide_up(x.size[2] - start, hop)) - first;
          if (inside <= 0) continue;
          const Index offset = step * input.width * lanes + lane + first;
          T* const values = x.at<T>(sequence.series, 0, start + first * hop);
          with_stride(hop * x.stride[2], [&](auto stride) {
            for (Index k = 0; k < input.width; ++k) {
              visit(offset + k * lanes, values + k * x.stride[1], stride, inside);
            }
          });
        }
      });
}

// Calls visit(offset in the tile's output, values in y, their stride, count).
template <class T, class Visit>
void for_each_output_run(const ConvBatch& batch, TileView<T> view, Visit visit) {
  const Array& y = batch.y;
  for_each_series_run(view, branches(batch),
                      [&](Index lane, Index count, const Sequence& sequence) {
                        for (Index row = 0; row < view.graph.output.width; ++row) {
                          T* const values = y.at<T>(sequence.series, row, sequence.branch);
                          visit(row * view.tile.lanes() + lane, values, y.stride[2], count);
                        }
                      });
}

// A tile takes a short piece of each channel, a pattern that the hardware prefetcher misses.
template <class T>
void prefetch_next_tile(const ConvBatch& batch, TileView<T> view) {
  const Sequence last = view.sequences[view.tile.count() - 1];
  const bool ends = last.branch + 1 == branches(batch);
  const Index series = last.series + ends, start = ends ? 0 : (last.branch + 1) * batch.stride;
  const Index end = std::min(batch.x.size[2], start + view.tile.count() * batch.stride);
  for (Index k = 0; series < batch.x.size[0] && k < batch.x.size[1]; ++k) {
    for (Index i = start; i < end; i += 64 / sizeof(T))
      __builtin_prefetch(batch.x.at<T>(series, k, i));
  }
}

template <class T>
void read_inputs(const ConvBatch& batch, TileView<T> view) {
  const Slot& input = view.graph.layout.input;
  T* const rows = view.tile.value(input);
  std::fill_n(rows, view.tile.size(input), T(0));
  prefetch_next_tile(batch, view);
  for_each_input_run(batch, view, [=](Index at, const T* values, auto stride, Index count) {
    TSENGINE_SIMD
    for (Index i = 0; i < count; ++i) rows[at + i] = values[i * stride];
  });
}

template <class T>
void write_outputs(const ConvBatch& batch, TileView<T> view) {
  const T* const rows = view.tile.value(view.graph.output);
  for_each_output_run(batch, view, [=](Index at, T* values, Index, Index count) {
    copy(rows + at, values, count);  // a result is contiguous
  });
}

template <class T>
void read_output_gradients(const ConvBatch& gradients, TileView<T> view) {
  T* const rows = view.tile.gradient(view.graph.output);
  for_each_output_run(gradients, view, [=](Index at, const T* values, Index stride, Index count) {
    copy_strided(values, stride, rows + at, count);
  });
}

template <class T>
void write_input_gradients(const ConvBatch& gradients, TileView<T> view) {
  const T* const rows = view.tile.gradient(view.graph.layout.input);
  for_each_input_run(gradients, view, [=](Index at, T* values, auto stride, Index count) {
    for (Index i = 0; i < count; ++i) values[i * stride] += rows[at + i];
  });
}

}}
