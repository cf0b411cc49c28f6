// The loss of some examples, and its gradient, on one thread.
#pragma once

#include "drivers/schedule.h"
#include "layers/graph.h"
#include "training/losses.h"
#include "training/sampler.h"

namespace tsengine { namespace {

// What all threads share.
template <class T>
struct TrainSetup {
  const TrainCall& call;
  Graph<T> graph;
  const Slot targets;
  const Index advance;  // the steps that one pass of an unrolled graph gives
  const Index passes;
  const double work;  // of forward and backward on one example
  const Loss<T> loss;
  const Schedule<T> schedule;

  TrainSetup(const TrainCall& call, Index batch)
      : call(call),
        graph(call.models.plan, {true, false, call.inputs.size[1] - call.models.plan.steps()}),
        targets(graph.layout.allocate_lasting(call.targets.size[1], call.targets.size[2])),
        advance(graph.output.width / std::max<Index>(1, call.models.plan.targets.size())),
        passes(graph.layout.mode.lookahead > 0 ? 1 + graph.layout.mode.lookahead / advance : 1),
        work((4 * passes - 1) * graph.layout.work),
        loss(call.options),
        schedule(call.models, graph.layout, {batch}, 1) {}
};

// An unrolled example's window slides over its forecasts, as in a rollout, and their gradients
// add up in the same rows. In backward, each pass runs forward again, so one tile serves them all.
template <class T>
class ForwardBackward {
 public:
  ForwardBackward(const TrainSetup<T>& setup, Progress& progress)
      : setup_(setup),
        graph_(setup.graph),
        tile_(graph_.layout, weights_, setup.schedule.capacity()),
        progress_(progress) {}

  // The summed loss of examples [first, last). With `gradient`, also writes its gradient there.
  LossSum run(T* weights, const Sampler& examples, Index first, Index last, T* gradient) {
    const FlushDenormals flushed;
    weights_.data = weights, tile_.weights_changed();
    if (gradient) tile_.dweights().start(gradient);
    const Index lanes = setup_.schedule.lanes_for(last - first, 1);
    LossSum total;
    for (; first < last; first += lanes) {
      read(examples, first, std::min(lanes, last - first));
      total += gradient ? forward_backward() : evaluate();
    }
    return total;
  }

 private:
  void read(const Sampler& examples, Index first, Index count) {
    Index rows[kMaxLanes<T>];
    const bool consecutive =
        examples.find<kMaxLanes<T>>(first, count, rows) && count % kWidth<T> == 0;
    tile_.start(count, [](Index) { return 0; });
    const auto read_rows = [&](const Array& array, const Slot& slot) {
      const Strides strides{array.size[1], array.size[2], array.stride[1], array.stride[2]};
      if (consecutive && array.stride[0] == 1)
        return read_consecutive(array, rows[0], tile_.value(slot));
      tile_.read(tile_.value(slot), strides, [&](Index i) { return array.at<T>(rows[i]); });
    };
    read_rows(setup_.call.inputs, graph_.layout.input);
    read_rows(setup_.call.targets, setup_.targets);
    tile_.fill_padding_lanes(tile_.value(setup_.targets), setup_.targets.size(),
                             std::numeric_limits<T>::quiet_NaN());
  }

  // The windows of one series in order: each row of the tile is a slice of that series.
  void read_consecutive(const Array& array, Index first, T* to) const {
    for (Index step = 0; step < array.size[1]; ++step) {
      for (Index k = 0; k < array.size[2]; ++k, to += tile_.lanes()) {
        copy(array.at<T>(first, step, k), to, tile_.lanes());
      }
    }
  }

  LossSum evaluate() {
    LossSum total;
    for (Index pass = 0; pass < setup_.passes; ++pass) {
      forward(pass, setup_.work / setup_.passes);
      total += loss_at(pass);
      if (pass + 1 < setup_.passes) feed_back(pass);
    }
    return total;
  }

  LossSum forward_backward() {
    const Index last = setup_.passes - 1;
    for (Index pass = 0; pass < last; ++pass) forward(pass, graph_.layout.work), feed_back(pass);
    LossSum total;
    for (Index pass = last; pass >= 0; --pass) {
      forward(pass, 3 * graph_.layout.work);
      tile_.clear_gradients(pass == last && last > 0);
      total += loss_at(pass);
      if (pass < last) {
        each_forecast(pass, [&](const Slot& output, const Slot& input) {
          add(tile_.gradient(input), tile_.gradient(output), tile_.lanes());
        });
      }
      tile_.set_input_requires_grad(pass > 0);
      graph_.backward(tile_);
    }
    return total;
  }

  // `work` is what the pass adds to the progress, for each example.
  void forward(Index pass, double work) {
    tile_.slide_to(pass * setup_.advance);
    graph_.forward(tile_);
    progress_.add(tile_.count() * work);
  }

  LossSum loss_at(Index pass) const {
    Slot targets = setup_.targets;
    if (setup_.passes > 1) {
      const Index done = pass * graph_.output.width;
      targets = targets.part(done, std::min(graph_.output.width, targets.width - done));
    }
    return setup_.loss.compute(tile_, graph_.output, targets);
  }

  // Known inputs are in the window already.
  void feed_back(Index pass) const {
    each_forecast(pass, [&](const Slot& output, const Slot& input) {
      copy(tile_.value(output), tile_.value(input), tile_.lanes());
    });
    for (Index ahead = 0; ahead < setup_.advance; ++ahead) {
      for (const Index channel : graph_.layout.plan.past_only) {
        const T* before = tile_.value(after_window(pass, ahead - 1, channel));
        copy(before, tile_.value(after_window(pass, ahead, channel)), tile_.lanes());
      }
    }
  }

  // Calls visit(a row of the pass's output, the row of the input that it becomes).
  template <class Visit>
  void each_forecast(Index pass, Visit visit) const {
    for (Index ahead = 0, row = 0; ahead < setup_.advance; ++ahead) {
      for (const Index channel : graph_.layout.plan.targets) {
        visit(graph_.output.part(row++, 1), after_window(pass, ahead, channel));
      }
    }
  }

  Slot after_window(Index pass, Index ahead, Index channel) const {
    const Slot& input = graph_.layout.input;
    const Index step = graph_.layout.plan.window + pass * setup_.advance + ahead;
    return {input.row + step * input.width + channel, 1, 1};
  }

  const TrainSetup<T>& setup_;
  const Graph<T>& graph_;
  Array weights_;  // of the one model that the tile sees
  Tile<T> tile_;
  Progress::LocalCounter progress_;
};

}}
