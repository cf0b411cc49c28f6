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
TSENGINE_INLINE void copy_strided(const T* from, Index stride, T* to, Index count) {
  if (stride == 1) return copy(from, to, count);
  for (Index i = 0; i < count; ++i) to[i] = from[i * stride];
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

// Copies `steps` steps of a series from `start` on, and scales them if the call says so.
template <class T>
TSENGINE_INLINE void gather_steps(const GatherCall& call, Index series, Index start, Index steps,
                                  T* to) {
  const Index channels = call.inputs.size[2];
  const Index down = call.series.time_stride(), across = call.series.channel_stride();
  const T* from = call.series.at<T>(series, start);
  if (!call.center && down == channels && (channels == 1 || across == 1)) {
    return copy(from, to, steps * channels);
  }
  for (Index k = 0; k < channels; ++k) {
    const T center = call.center ? *call.center.at<T>(series, k) : 0;
    const T scale = call.scale ? *call.scale.at<T>(series, k) : 1;
    if (channels == 1 && down == 1) {
      TSENGINE_SIMD
      for (Index i = 0; i < steps; ++i) to[i] = (from[i] - center) / scale;
    } else {
      for (Index i = 0; i < steps; ++i) {
        to[i * channels + k] = (from[i * down + k * across] - center) / scale;
      }
    }
  }
}

template <class T>
void gather_windows(int threads, const GatherCall& call) {
  const Index size = call.inputs.size[1], horizon = call.targets.size[1];
  const Index values = (size + horizon) * call.inputs.size[2];
  for_each_stretch(threads, call.index.size[0], values, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) {
      const Index series = *call.index.at<Index>(row, 0), start = *call.index.at<Index>(row, 1);
      gather_steps(call, series, start, size, call.inputs.at<T>(row));
      gather_steps(call, series, start + size, horizon, call.targets.at<T>(row));
    }
  });
}

}}
