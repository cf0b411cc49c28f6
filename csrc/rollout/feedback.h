// Turns a graph's output into the next step of the window: class, noise, bounds, other channels.
#pragma once

#include "rollout/lanes.h"
#include "simd/elementwise.h"
#include "simd/noise.h"

namespace tsengine { namespace {

template <class T>
class Feedback {
 public:
  // The rows that feedback needs in each tile.
  struct Slots {
    Slot input, output;
    Slot forecasts;  // [lookahead, targets]; the window's own rows if it has only targets
    Slot low, high, noise;

    // The spare rows that they take.
    static Index rows(const RolloutCall& call, Index lookahead) {
      const GraphPlan& plan = call.models.plan;
      const Index targets = plan.targets.size(), steps = targets < plan.channels ? lookahead : 0;
      return targets * (steps + bool(call.low) + bool(call.high) + bool(call.noise));
    }

    Slots(const RolloutCall& call, const Layout& layout, Slot output)
        : input(layout.input), output(output) {
      const Index targets = layout.plan.targets.size(), steps = layout.mode.lookahead;
      auto take = [=, row = layout.spare.row](Index count) mutable {
        return Slot{std::exchange(row, row + count * targets), count, targets};
      };
      forecasts =
          targets < input.width ? take(steps) : Slot{input.row + input.size(), steps, targets};
      low = take(bool(call.low)), high = take(bool(call.high)), noise = take(bool(call.noise));
    }
  };

  Feedback(const RolloutCall& call, const Slots& slots, const Tile<T>& tile,
           const Forecasts<T>& forecasts)
      : call_(call), slots_(slots), tile_(tile), forecasts_(forecasts) {
    read_per_series(call.low, slots.low);
    read_per_series(call.high, slots.high);
    read_per_series(call.noise, slots.noise);
    for (Index lane = 0; call.noise && lane < tile.lanes(); ++lane) {
      const Forecast forecast = forecast_in(lane);
      keys_[lane] =
          path_key(*call.seeds.at<Index>(forecast.series), forecast.origin, forecast.path);
    }
    for (Index lane = 0; !call.models.plan.known.empty() && lane < tile.lanes(); ++lane)
      known_[lane] = known_inputs(forecast_in(lane));
    for (Index step = 0; step < call.models.plan.future_steps; ++step) read_known(step, step);
  }

  // Takes step `ahead` of the output as forecast number `step`, the `slot`th since the window
  // was at its start.
  TSENGINE_INLINE void append(Index ahead, Index slot, Index step) const {
    const Index targets = slots_.forecasts.width, n = targets * tile_.lanes();
    T* forecast = tile_.value(slots_.forecasts.step(slot));
    if (call_.argmax) {
      choose_class(forecast);
    } else {
      copy(tile_.value(slots_.output) + ahead * n, forecast, n);
    }
    if (call_.noise || call_.low || call_.high) add_noise_and_clamp(forecast, step);
    if (targets < slots_.input.width) extend_window(forecast, slot, step);
  }

 private:
  Forecast forecast_in(Index lane) const { return forecasts_[std::min(lane, tile_.count() - 1)]; }

  void read_per_series(const Array& values, const Slot& slot) const {
    if (!values) return;
    tile_.read(tile_.value(slot), {1, slot.width, 0, values.stride[1]},
               [&](Index i) { return values.at<T>(forecasts_[i].series); });
  }

  // Adds the noise, then applies the bounds.
  TSENGINE_NOINLINE void add_noise_and_clamp(T* forecast, Index step) const {
    const Index targets = slots_.forecasts.width, lanes = tile_.lanes(), n = targets * lanes;
    for (Index k = 0; call_.noise && k < targets; ++k) {
      const T* deviation = tile_.value(slots_.noise) + k * lanes;
      add_noise(keys_, step * targets + k, deviation, forecast + k * lanes, lanes);
    }
    if (call_.low) {
      const T* low = tile_.value(slots_.low);
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) forecast[i] = at_least(low[i], forecast[i]);
    }
    if (call_.high) {
      const T* high = tile_.value(slots_.high);
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) forecast[i] = at_most(high[i], forecast[i]);
    }
  }

  // The first best class: its number for one target, or one-hot for a target per class.
  TSENGINE_NOINLINE void choose_class(T* forecast) const {
    const Index lanes = tile_.lanes(), targets = slots_.forecasts.width;
    const T* scores = tile_.value(slots_.output);
    T top[kMaxLanes<T>], best[kMaxLanes<T>];
    std::fill_n(top, lanes, -std::numeric_limits<T>::infinity());
    std::fill_n(best, lanes, T(0));
    for (Index k = 0; k < slots_.output.width; ++k, scores += lanes) {
      TSENGINE_SIMD
      for (Index i = 0; i < lanes; ++i) {
        const T score = scores[i];
        const bool is_nan = score != score, better = score > top[i];
        best[i] = is_nan ? score : better ? T(k) : best[i];
        top[i] = is_nan || better ? score : top[i];  // a NaN score propagates
      }
    }
    if (targets == 1) return copy(best, forecast, lanes);
    for (Index k = 0; k < targets; ++k) {
      for (Index i = 0; i < lanes; ++i) {
        forecast[k * lanes + i] = best[i] != best[i] ? best[i] : T(best[i] == T(k));
      }
    }
  }

  // The step of the input that is `slot` after the window, while that is at its start.
  T* after_window(Index slot) const {
    const Slot& input = slots_.input;
    return tile_.value(
        {input.row + (call_.models.plan.window + slot) * input.width, 1, input.width});
  }

  TSENGINE_NOINLINE void extend_window(const T* forecast, Index slot, Index step) const {
    const GraphPlan& plan = call_.models.plan;
    const Index lanes = tile_.lanes();
    T *newest = after_window(slot), *before = after_window(slot - 1);
    for (const Index channel : plan.past_only)
      copy(before + channel * lanes, newest + channel * lanes, lanes);
    for (const Index channel : plan.targets) {
      copy(forecast, newest + channel * lanes, lanes);
      forecast += lanes;
    }
    read_known(slot + plan.future_steps, step + plan.future_steps);
  }

  // Where a lane's known inputs lie: in its history for `in_history` steps, and then in `future`.
  struct KnownInputs {
    const T *history, *future;
    Index in_history;
  };

  KnownInputs known_inputs(const Forecast& forecast) const {
    const Panel& history = call_.history;
    return {history.at<T>(forecast.series, forecast.origin), call_.future.at<T>(forecast.series),
            history.length(forecast.series) - forecast.origin};
  }

  // The known inputs at the time of forecast `step`. No forecast reads those past the last given.
  void read_known(Index slot, Index step) const {
    const std::vector<Index>& channels = call_.models.plan.known;
    const Index lanes = tile_.lanes(), given = call_.future ? call_.future.size[1] : 0;
    const Index history_step = call_.history.time_stride(), future_step = call_.future.stride[1];
    for (std::size_t k = 0; k < channels.size(); ++k) {
      const Index in_history = channels[k] * call_.history.channel_stride(),
                  in_future = k * call_.future.stride[2];
      T* const row = after_window(slot) + channels[k] * lanes;
      for (Index lane = 0; lane < lanes; ++lane) {
        const KnownInputs& known = known_[lane];
        const Index beyond = std::min(step - known.in_history, given - 1);
        row[lane] = beyond < 0
                        ? known.history[(known.in_history + beyond) * history_step + in_history]
                        : known.future[beyond * future_step + in_future];
      }
    }
  }

  const RolloutCall& call_;
  const Slots& slots_;
  const Tile<T>& tile_;
  const Forecasts<T>& forecasts_;
  std::uint64_t keys_[kMaxLanes<T>];
  KnownInputs known_[kMaxLanes<T>];
};

}}
