// k recursive steps of any graph. A tile reads its windows in place, and then stays in the cache:
// each forecast is written just after the window, and the window slides over it.
#pragma once

#include "rollout/feedback.h"
#include "rollout/history_reader.h"
#include "rollout/prefetcher.h"
#include "rollout/wavefront.h"
#include "simd/quantiles.h"

namespace tsengine { namespace {

// What all threads share.
template <class T>
struct RolloutSetup {
  // Forecasts leave the tile in blocks of about this many steps: a cache line of floats.
  static constexpr Index kBlock = 16;

  const RolloutCall& call;
  const std::optional<Wavefront> wavefront;  // for which the call's plan takes one step
  const Index values;                        // in one path's forecast
  const Index advance;                       // the steps that one pass of the graph gives
  const Graph<T>& graph;
  const typename Feedback<T>::Slots slots;
  const Schedule<T> schedule;

  RolloutSetup(const RolloutCall& call, int threads, std::optional<Wavefront> wavefront = {})
      : call(call),
        wavefront(wavefront),
        values(call.steps * call.models.plan.targets.size()),
        advance(call.argmax ? 1 : call.models.plan.outputs / call.models.plan.targets.size()),
        graph(Graph<T>::of(call.models.plan, mode())),
        slots(call, graph.layout, graph.output),
        schedule(call.models, graph.layout,
                 {call.history.count(), call.origins.size[1] * call.paths, call.ensemble, passes(),
                  copies()},
                 threads) {}

  Index copies() const { return wavefront ? wavefront->slots : 1; }

  // The fewest sequences worth a task. Quantiles need all the paths of a forecast in one.
  Index batch() const {
    const Index size = schedule.tile_size();
    return call.quantiles.empty() ? size : call.paths * std::max<Index>(1, size / call.paths);
  }

  double duration(double overhead_per_pass) const {
    return schedule.duration(overhead_per_pass, batch());
  }

  double scratch_bytes() const {
    const double samples = call.quantiles.empty() ? 0 : double(batch()) * (values + kWidth<T>);
    return Tile<T>::bytes(graph.layout, schedule.capacity()) * (call.carry ? 2 : 1) +
           samples * sizeof(T);
  }

 private:
  Mode mode() const {
    const bool stateful = call.carry || wavefront;  // it reads its history in blocks too
    const Index lookahead =
        round_up(stateful || call.steps > kBlock / 2 ? kBlock : kBlock / 2, advance);
    return {false, stateful, lookahead, Feedback<T>::Slots::rows(call, lookahead)};
  }

  double passes() const {
    if (wavefront) return wavefront->window + call.steps - 1;
    if (!call.carry)
      return graph.lead ? call.steps + graph.lead / 2 : divide_up(call.steps, advance);
    return call.steps + double(call.history.length(0)) / (call.origins.size[1] * call.paths);
  }
};

// One thread's tile and buffers.
template <class T>
class RolloutWorker {
 public:
  explicit RolloutWorker(const RolloutSetup<T>& setup)
      : setup_(setup),
        call_(setup.call),
        tile_(setup.graph.layout, call_.models.weights, setup.schedule.capacity()),
        warm_up_(call_.carry || setup.wavefront ? 0 : setup.graph.lead),
        finder_(call_),
        samples_(call_.quantiles.empty() ? 0 : setup.batch() * setup.values + kWidth<T>),
        sorted_(call_.quantiles.empty() ? 0 : call_.paths * kWidth<T>) {
    if (call_.carry && setup.graph.layout.initial.width > 0) {
      reader_.emplace(call_, setup.graph, setup.schedule.capacity());
    }
  }

  void run(Index first, Index last) {
    if (call_.quantiles.empty()) {
      T* const out = call_.out.at<T>();
      const Index paths = call_.paths, values = setup_.values;
      return roll_range(first, last, [=](const Forecast& forecast, Index) {
        return out + (forecast.row * paths + forecast.path) * values;
      });
    }
    for (; first < last; first += setup_.batch()) {
      reduce_paths(first, std::min(last, first + setup_.batch()));
    }
  }

 private:
  void reduce_paths(Index first, Index last) {
    const Index values = setup_.values, paths = call_.paths, levels = call_.quantiles.size();
    std::fill_n(samples_.data() + (last - first) * values, kWidth<T>, T(0));
    Index rows[kMaxLanes<T>];
    roll_range(first, last, [&](const Forecast& forecast, Index number) {
      if (forecast.path == 0) rows[(number - first) / paths] = forecast.row;
      return samples_.data() + (number - first) * values;
    });
    for (Index i = 0; i < (last - first) / paths; ++i) {
      quantiles(samples_.data() + i * paths * values, paths, values, call_.quantiles,
                sorted_.data(), call_.out.at<T>() + rows[i] * levels * values);
    }
  }

  // `destination(forecast, its sequence's number)` says where each forecast goes.
  template <class Destination>
  void roll_range(Index first, Index last, Destination destination) {
    setup_.schedule.for_each_tile(
        tile_, first, last, [&](const Sequences<T>& sequences, Index number) {
          const Index count = tile_.count(), copies = setup_.copies();
          finder_.find(sequences, count, forecasts_);
          for (Index i = 0; i < count; ++i)
            destinations_[i] = destination(forecasts_[i], number + (copies > 1 ? i / copies : i));
          roll_tile();
        });
  }

  void roll_tile() {
    const Slot &input = setup_.slots.input, &block = setup_.slots.forecasts;
    T* const window = tile_.value(input);
    setup_.graph.compute_constants(tile_);
    if (setup_.wavefront) start_wavefront();
    read_history(call_.models.plan.window, call_.models.plan.window);
    if (reader_) reader_->warm_up(forecasts_, tile_);
    const Feedback<T> feedback(call_, setup_.slots, tile_, forecasts_);
    plan_prefetches();
    for (Index ahead = warm_up_; ahead > 0; --ahead) {  // fill the buffers of a streaming graph
      move_to(0, -ahead);
      setup_.graph.run_ahead(tile_, ahead);
    }

    for (Index done = 0; done < call_.steps; done += block.steps) {
      const Index count = std::min(block.steps, call_.steps - done);
      if (done > 0) {  // bring the window back to its start
        tile_.slide_to(block.steps);
        std::memmove(window, tile_.value(input), tile_.size(input) * sizeof(T));
      }
      roll_block(feedback, done, count);
      transfer(destinations_, tile_.count(), tile_.value(block),
               {done * block.width, 1, count * block.width}, EveryRow{tile_.lanes()});
    }
  }

  // Puts `steps` into the window, starting so many `before` the origin.
  void read_history(Index before, Index steps) {
    const Slot& input = setup_.slots.input;
    const Panel& history = call_.history;
    tile_.slide_to(0);
    tile_.read(tile_.value(input), history_strides(history, steps, input), [&](Index i) {
      return history.at<T>(forecasts_.series[i], forecasts_.origin[i] - before);
    });
  }

  // Takes the turns before the first forecast's own.
  void start_wavefront() {
    const Index window = setup_.wavefront->window;
    for (Index turn = 0; turn < window - 1; ++turn) {
      const Index slot = turn % setup_.kBlock;
      if (slot == 0) read_history(window - turn, std::min(setup_.kBlock, window - turn));
      move_to(turn - slot - (window - 1), slot);
      setup_.graph.run_ahead(tile_);
    }
  }

  void plan_prefetches() {
    const Forecast first = forecasts_[0], last = forecasts_[tile_.count() - 1];
    const Index passes = divide_up(std::min(call_.steps, setup_.kBlock), setup_.advance);
    const Panel& history = call_.history;
    const Array& weights = call_.models.weights;
    next_histories_ = next_weights_ = {};
    if (reader_ || last.origin <= setup_.slots.input.steps + setup_.kBlock) {  // most of it is read
      next_histories_ = {history.at<T>(first.series, 0), history.at<T>(last.series, last.origin),
                         passes};
    }
    if (last.model > first.model) {
      next_weights_ = {weights.at<T>(first.model), weights.at<T>(last.model + 1), passes};
    }
  }

  TSENGINE_NOINLINE void roll_block(const Feedback<T>& feedback, Index done, Index count) {
    // Each pass prefetches some of the cache lines that the block will be written to, so that
    // the misses overlap with arithmetic.
    const Index last_value = (done + count) * setup_.slots.forecasts.width - 1;
    const Index lanes_per_pass = divide_up(tile_.count() * setup_.advance, count);
    const Index lanes_per_line = std::max<Index>(1, setup_.kBlock / setup_.values);
    for (Index slot = 0, lane = 0; slot < count; slot += setup_.advance) {
      for (const Index end = std::min(lane + lanes_per_pass, tile_.count()); lane < end;
           lane += lanes_per_line) {
        __builtin_prefetch(destinations_[lane] + last_value, 1);
      }
      next_histories_.prefetch_some(), next_weights_.prefetch_some();
      const Index taken = std::min(setup_.advance, count - slot);
      move_to(done, slot);
      setup_.graph.forward(tile_);
      if (setup_.wavefront) setup_.wavefront->share(tile_, setup_.slots.output, done + slot);
      for (Index ahead = 0; ahead < taken; ++ahead) {
        feedback.append(ahead, slot + ahead, done + slot + ahead);
      }
      // A carried state or a buffer must see every step, also those that one pass gave together.
      for (Index ahead = 1; ahead < taken && setup_.graph.lead && done + slot + taken < call_.steps;
           ++ahead) {
        move_to(done, slot + ahead);
        setup_.graph.run_ahead(tile_);
      }
    }
  }

  TSENGINE_INLINE void move_to(Index done, Index slot) {
    tile_.slide_to(slot);
    tile_.set_time(warm_up_ + done + slot);
    if (const auto& wavefront = setup_.wavefront)
      wavefront->restart(tile_, setup_.graph.layout.initial, wavefront->window - 1 + done + slot);
  }

  const RolloutSetup<T>& setup_;
  const RolloutCall& call_;
  Tile<T> tile_;
  Index warm_up_;
  ForecastFinder finder_;
  std::optional<HistoryReader<T>> reader_;
  Buffer<T> samples_, sorted_;
  Prefetcher next_histories_, next_weights_;
  Forecasts<T> forecasts_;
  T* destinations_[kMaxLanes<T>];
};

template <class T>
void roll_out(const RolloutSetup<T>& setup) {
  const Schedule<T>& schedule = setup.schedule;
  schedule.require_per_thread(setup.scratch_bytes());
  const Index size = schedule.task_size(setup.batch());
  const auto task = [&](RolloutWorker<T>& worker, Index number) {
    worker.run(number * size, std::min((number + 1) * size, schedule.total()));
  };
  Workers<RolloutWorker<T>>(schedule.threads())
      .run(divide_up(schedule.total(), size), nullptr, task, setup);
}

// What a recurrent step waits for and sets up, and a wavefront's turn with its head and feedback,
// in multiply-adds of a vector.
constexpr double kStepOverhead = 120, kTurnOverhead = 320;

template <class T>
void rollout(int threads, const RolloutCall& call) {
  const RolloutSetup<T> plain(call, threads);
  const Wavefront wavefront(call.models.plan.window, plain.advance, call.steps);
  if (!call.one_step || wavefront.slots == 1 || wavefront.slots > kMaxLanes<T>)
    return roll_out(plain);
  const auto& [plan, weights, model_index, order] = call.models;
  const RolloutCall by_turns{
      call, {*call.one_step, weights, model_index, order}, nullptr, call.history, call.out};
  const RolloutSetup<T> overlapped(by_turns, threads, wavefront);
  const bool gains =
      overlapped.duration(kTurnOverhead) < plain.duration(plan.window * kStepOverhead);
  roll_out(gains ? overlapped : plain);
}

}}
