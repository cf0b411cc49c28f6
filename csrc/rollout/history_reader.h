// For state="carry": runs histories through a graph, to give each forecast its starting state.
#pragma once

#include "layers/graph.h"
#include "rollout/lanes.h"

namespace tsengine { namespace {

// The reader has a tile of its own, with a lane for each series and not for each forecast, and
// goes on from where it stopped. So a history is read once, however many origins and paths it has.
template <class T>
class HistoryReader {
 public:
  HistoryReader(const RolloutCall& call, const Graph<T>& graph, Capacity capacity)
      : history_(call.history),
        graph_(graph),
        state_(graph.layout.initial),
        tile_(graph.layout, call.models.weights, capacity),
        latest_state_(state_.width) {}

  // Gives each lane of `target` the state before its newest value, which is its first window.
  void warm_up(const Forecasts<T>& forecasts, const Tile<T>& target) {
    // Lanes wait for the longest history in their tile, so a much longer one starts another round.
    for (Index first = 0, end = 0; first < target.count(); first = end) {
      const Index limit = 2 * history_.length(forecasts[first].series) + kShortHistory;
      while (end < target.count() && history_.length(forecasts[end].series) <= limit) ++end;
      warm_up_lanes(forecasts, first, end, target.value(state_), target.lanes());
    }
  }

 private:
  static constexpr Index kShortHistory = 64;

  void warm_up_lanes(const Forecasts<T>& forecasts, Index first, Index end, T* states,
                     Index lanes) {
    const bool resumes = plan_stops(forecasts, first, end);
    tile_.start(streams_.size(), [&](Index i) { return streams_[i].model; });
    graph_.compute_constants(tile_);
    if (resumes) copy_lane(latest_state_.data(), 1, tile_.value(state_), tile_.lanes());

    const Stream& longest = streams_[stops_.back().stream];
    Index done = 0;
    for (const Stop& stop : stops_) {
      while (done < stop.after) done += advance(done, stop.after - done, longest);
      copy_lane(tile_.value(state_) + stop.stream, tile_.lanes(), states + stop.lane, lanes);
    }
    latest_ = forecasts[end - 1];
    copy_lane(states + end - 1, lanes, latest_state_.data(), 1);
  }

  struct Stream {
    Index series, model, start, steps;
  };
  // After so many steps of a stream, its state goes to a lane of the target.
  struct Stop {
    Index after, stream, lane;

    bool operator<(const Stop& other) const { return after < other.after; }
  };

  static bool continues(const Forecast& later, const Forecast& earlier) {
    return later.series == earlier.series && later.model == earlier.model &&
           later.origin >= earlier.origin;
  }

  // Returns whether the first stream goes on from the latest state.
  bool plan_stops(const Forecasts<T>& forecasts, Index first, Index end) {
    streams_.clear(), stops_.clear();
    const bool resumes = continues(forecasts[first], latest_);
    for (Index lane = first; lane < end; ++lane) {
      const Forecast forecast = forecasts[lane];
      if (lane == first || !continues(forecast, forecasts[lane - 1])) {
        const Index start = lane == first && resumes ? latest_.origin - 1 : 0;
        streams_.push_back({forecast.series, forecast.model, start, 0});
      }
      Stream& stream = streams_.back();
      stream.steps = forecast.origin - 1 - stream.start;
      stops_.push_back({stream.steps, Index(streams_.size()) - 1, lane});
    }
    if (!std::is_sorted(stops_.begin(), stops_.end())) std::sort(stops_.begin(), stops_.end());
    return resumes;
  }

  // Takes up to `wanted` steps, and returns how many. Finished streams repeat the longest.
  Index advance(Index done, Index wanted, const Stream& longest) {
    const Layout& layout = graph_.layout;
    const Index steps = std::min(wanted, layout.mode.lookahead);
    tile_.slide_to(0);
    const Strides strides = history_strides(history_, steps, layout.input);
    tile_.read(tile_.value(layout.input), strides, [&](Index i) {
      const Stream& stream = done < streams_[i].steps ? streams_[i] : longest;
      return history_.at<T>(stream.series, stream.start + done);
    });
    for (Index step = 0; step < steps; ++step) {
      tile_.slide_to(step);
      graph_.run_ahead(tile_);
    }
    return steps;
  }

  void copy_lane(const T* from, Index from_lanes, T* to, Index to_lanes) const {
    for (Index row = 0; row < state_.width; ++row) to[row * to_lanes] = from[row * from_lanes];
  }

  const Panel& history_;
  const Graph<T>& graph_;
  Slot state_;
  Tile<T> tile_;
  std::vector<Stream> streams_;
  std::vector<Stop> stops_;
  Forecast latest_{-1, 0, 0, 0, 0};
  std::vector<T> latest_state_;
};

}}
