// Copies windows out of series.
#pragma once

#include "drivers/workers.h"
#include "simd/elementwise.h"

namespace tsengine { namespace {

// Calls copy_windows(first, last) on chunks of `count` windows of `size` values each.
template <class F>
void for_each_chunk(int threads, Index count, Index size, F copy_windows) {
  constexpr double kWorkPerValue = 8;  // a copy takes about as long as this many multiply-adds
  threads = threads_for(kWorkPerValue * count * size, threads);
  const Index chunk = divide_up(count, threads == 1 ? 1 : threads * 4);
  if (count == 0) return;
  run_tasks(threads, divide_up(count, chunk), [&](int, Index task) {
    copy_windows(task * chunk, std::min(count, (task + 1) * chunk));
  });
}

template <class T>
void windows(int threads, const WindowsCall& call) {
  const Index per_series = call.inputs.size[1], stride = call.series.stride[1];
  const Index size = call.inputs.size[2], horizon = call.targets.size[2];
  T *const inputs = call.inputs.at<T>(), *const targets = call.targets.at<T>();
  const Index count = call.inputs.size[0] * per_series;
  for_each_chunk(threads, count, size + horizon, [=, &call](Index first, Index last) {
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

// Calls copy_window(row, series, its first value) for rows [first, last) of the index.
template <class T, class F>
TSENGINE_INLINE void for_each_window(const GatherCall& call, Index first, Index last,
                                     F copy_window) {
  // This many windows are located and prefetched before the first is copied, to overlap cache
  // misses.
  constexpr Index kAhead = 32;
  const Panel panel = call.series;  // a copy, so the compiler knows that no store aliases it
  const Array index = call.index;
  const Index span = call.inputs.size[1] + call.targets.size[1];
  for (const T* found[kAhead]; first < last; first += kAhead) {
    const Index count = std::min(kAhead, last - first);
    for (Index i = 0; i < count; ++i) {
      found[i] =
          locate<T>(panel, *index.at<Index>(first + i, 0), *index.at<Index>(first + i, 1), span);
      if (!found[i]) throw std::out_of_range("a window lies outside its series");
      __builtin_prefetch(found[i]), __builtin_prefetch(found[i] + (span - 1) * panel.time_stride());
    }
    for (Index i = 0; i < count; ++i)
      copy_window(first + i, *index.at<Index>(first + i, 0), found[i]);
  }
}

template <class T>
void gather_windows(int threads, const GatherCall& call) {
  const Index size = call.inputs.size[1], horizon = call.targets.size[1],
              channels = call.inputs.size[2];
  const Index time_stride = call.series.time_stride(),
              channel_stride = call.series.channel_stride();
  const bool dense = time_stride == channels && (channels == 1 || channel_stride == 1);
  T *const inputs = call.inputs.at<T>(), *const targets = call.targets.at<T>();
  const Array center = call.center, scale = call.scale;

  const auto gather = [&](auto copy_steps) {
    for_each_chunk(
        threads, call.index.size[0], (size + horizon) * channels, [&](Index first, Index last) {
          for_each_window<T>(call, first, last, [=](Index row, Index series, const T* from) {
            copy_steps(series, from, inputs + row * size * channels, size);
            copy_steps(series, from + size * time_stride, targets + row * horizon * channels,
                       horizon);
          });
        });
  };
  if (dense && !center) {
    gather([=](Index, const T* from, T* to, Index steps) { copy(from, to, steps * channels); });
  } else if (dense && channels == 1) {
    gather([=](Index series, const T* from, T* to, Index steps) {
      const T shift = *center.at<T>(series), divisor = *scale.at<T>(series);
      map(from, to, steps, [=](auto value) { return (value - shift) / divisor; });
    });
  } else {
    gather([=](Index series, const T* from, T* to, Index steps) {
      for (Index k = 0; k < channels; ++k) {
        const T shift = center ? *center.at<T>(series, k) : 0,
                divisor = scale ? *scale.at<T>(series, k) : 1;
        for (Index i = 0; i < steps; ++i)
          to[i * channels + k] = (from[i * time_stride + k * channel_stride] - shift) / divisor;
      }
    });
  }
}

}}
