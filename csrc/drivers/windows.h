// Copies windows out of series.
#pragma once

#include "drivers/workers.h"
#include "simd/rows.h"

namespace tsengine { namespace {

// Calls copy_windows(first, last) on stretches of `count` windows of `size` values each.
template <class F>
void for_each_stretch(int threads, Index count, Index size, F copy_windows) {
  constexpr double kWorkPerValue = 8;  // a copy takes about as long as this many multiply-adds
  threads = threads_for(kWorkPerValue * count * size, threads);
  const Index stretch = divide_up(count, threads == 1 ? 1 : threads * 4);
  if (count == 0) return;
  run_tasks(threads, divide_up(count, stretch), [&](int, Index task) {
    copy_windows(task * stretch, std::min(count, (task + 1) * stretch));
  });
}

template <class T>
void windows(int threads, const WindowsCall& call) {
  const Index per_series = call.inputs.size[1], stride = call.series.stride[1];
  const Index size = call.inputs.size[2], horizon = call.targets.size[2];
  T *const inputs = call.inputs.at<T>(), *const targets = call.targets.at<T>();
  const Index count = call.inputs.size[0] * per_series;
  for_each_stretch(threads, count, size + horizon, [=, &call](Index first, Index last) {
    for (Index series = first / per_series; first < last; ++series) {
      const Index end = std::min(last, (series + 1) * per_series), step = call.step;
      const T* values = call.series.at<T>(series);
      for (Index start = first % per_series; first < end; ++first, ++start) {
        const T* from = values + start * step * stride;
        copy_strided(from, stride, inputs + first * size, size);
        copy_strided(from + size * stride, stride, targets + first * horizon, horizon);
      }
    }
  });
}

// Copies `steps` steps of a series, and scales them if the call says so.
template <class T>
TSENGINE_INLINE void gather_steps(const GatherCall& call, Index series, const T* from, Index steps,
                                  T* to) {
  const Index channels = call.inputs.size[2];
  const Index down = call.series.time_stride(), across = call.series.channel_stride();
  if (!call.center && down == channels && (channels == 1 || across == 1)) {
    return copy(from, to, steps * channels);
  }
  for (Index k = 0; k < channels; ++k) {
    const T center = call.center ? *call.center.at<T>(series, k) : 0;
    const T scale = call.scale ? *call.scale.at<T>(series, k) : 1;
    const auto scaled = [=](auto value) { return (value - center) / scale; };
    if (channels == 1 && down == 1) return map(from, to, steps, scaled);
    for (Index i = 0; i < steps; ++i) to[i * channels + k] = scaled(from[i * down + k * across]);
  }
}

// Where a window starts, or null if any of it would lie outside its series or the values.
template <class T>
TSENGINE_INLINE const T* locate(const Panel& panel, Index series, Index start, Index span) {
  if (series < 0 || series >= panel.count() || start < 0) return nullptr;
  if (panel.offsets) {
    const Index first = *panel.offsets.at<Index>(series),
                end = *panel.offsets.at<Index>(series + 1);
    if (first < 0 || first > end || end > panel.values.size[0]) return nullptr;
  }
  return start <= panel.length(series) - span ? panel.at<T>(series, start) : nullptr;
}

template <class T>
void gather_windows(int threads, const GatherCall& shared) {
  // So many windows are found and asked for before the first is copied, to overlap their misses.
  constexpr Index kAhead = 16;
  const Index size = shared.inputs.size[1], horizon = shared.targets.size[1];
  const Index values = (size + horizon) * shared.inputs.size[2];
  for_each_stretch(threads, shared.index.size[0], values, [&](Index first, Index last) {
    const GatherCall call = shared;  // a local copy, which no store can be thought to change
    const Index down = call.series.time_stride();
    const T* found[kAhead];
    for (Index next = first, row = first; row < last; ++row) {
      for (; next < std::min(last, row + kAhead); ++next) {
        const T* from = locate<T>(call.series, *call.index.at<Index>(next, 0),
                                  *call.index.at<Index>(next, 1), size + horizon);
        if (!from) throw std::out_of_range("a window lies outside its series");
        __builtin_prefetch(from), __builtin_prefetch(from + (size + horizon - 1) * down);
        found[next % kAhead] = from;
      }
      const Index series = *call.index.at<Index>(row, 0);
      const T* from = found[row % kAhead];
      gather_steps(call, series, from, size, call.inputs.at<T>(row));
      gather_steps(call, series, from + size * down, horizon, call.targets.at<T>(row));
    }
  });
}

}}
