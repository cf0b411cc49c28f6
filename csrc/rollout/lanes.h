// The series, model, origin and path in each lane of a rollout.
#pragma once

#include "drivers/schedule.h"

namespace tsengine { namespace {

struct Forecast {
  Index series, model;
  Index origin;  // it sees history[:origin]
  Index path;
  Index row;  // in the result, counted without the axis of paths or quantiles
};

// Those of a tile, laid out like its Sequences.
template <class T>
struct Forecasts {
  static constexpr Index N = kMaxLanes<T>;
  Index series[N], model[N], origin[N], path[N], row[N];

  TSENGINE_INLINE Forecast operator[](Index i) const {
    return {series[i], model[i], origin[i], path[i], row[i]};
  }
  TSENGINE_INLINE void set(Index i, Forecast one) {
    series[i] = one.series, model[i] = one.model, origin[i] = one.origin;
    path[i] = one.path, row[i] = one.row;
  }
};

// Turns sequences into forecasts. A series' branches are its origins, and within each its paths.
class ForecastFinder {
 public:
  explicit ForecastFinder(const RolloutCall& call)
      : call_(call),
        members_(call.ensemble ? call.models.weights.size[0] : 1),
        origins_(call.origins.size[1]) {}

  template <class T>
  TSENGINE_NOINLINE void find(const Sequences<T>& sequences, Index count,
                              Forecasts<T>& __restrict found) {
    if (call_.origins || call_.paths > 1 || call_.ensemble) {
      for (Index i = 0; i < count; ++i) found.set(i, find(sequences[i]));
      return;
    }
    const Panel history = call_.history;  // no store can change a copy, so the loop vectorises
    for (Index i = 0; i < count; ++i) {
      const Index series = sequences.series[i];
      found.set(i, {series, sequences.model[i], history.length(series), 0, series});
    }
  }

 private:
  TSENGINE_INLINE Forecast find(const Sequence& sequence) {
    const Index series = sequence.series, paths = call_.paths;
    Index slot = paths == 1 ? sequence.branch : sequence.branch / paths;
    const Index path = sequence.branch - slot * paths;
    if (call_.carry && origins_ > 1) slot = sorted_origins(series)[slot];
    const Index member = call_.ensemble ? sequence.model : 0;
    const Index row = (series * members_ + member) * origins_ + slot;
    return {series, sequence.model, origin(series, slot), path, row};
  }

  TSENGINE_INLINE Index origin(Index series, Index slot) const {
    if (!call_.origins) return call_.history.length(series);
    const Index given = *call_.origins.at<Index>(series, slot);
    return given < 0 ? given + call_.history.length(series) : given;
  }

  // In this order, one pass over a history serves all its origins.
  const std::vector<Index>& sorted_origins(Index series) {
    if (std::exchange(sorted_series_, series) != series) {
      slots_.resize(origins_);
      std::iota(slots_.begin(), slots_.end(), 0);
      const auto older = [&](Index a, Index b) { return origin(series, a) < origin(series, b); };
      if (!std::is_sorted(slots_.begin(), slots_.end(), older)) {
        std::sort(slots_.begin(), slots_.end(), older);
      }
    }
    return slots_;
  }

  const RolloutCall& call_;
  Index members_, origins_;
  Index sorted_series_ = -1;
  std::vector<Index> slots_;
};

inline Strides history_strides(const Panel& history, Index steps, const Slot& input) {
  return {steps, input.width, history.time_stride(), history.channel_stride()};
}

}}
