// The loss of some examples, and its gradient, on one thread.
#pragma once

#include "drivers/schedule.h"
#include "drivers/unrolled.h"
#include "training/losses.h"
#include "training/sampler.h"

namespace tsengine { namespace {

// What all threads share.
template <class T>
struct TrainSetup {
  const TrainCall& call;
  Graph<T> graph;
  const Slot targets;
  const Unrolled<T> unrolled;
  const double work;  // of forward and backward on one example
  const Loss<T> loss;
  const Schedule<T> schedule;

  TrainSetup(const TrainCall& call, Index batch)
      : call(call),
        graph(call.models.plan, {true, false, call.inputs.size[1] - call.models.plan.steps()}),
        targets(graph.layout.allocate_lasting(call.targets.size[1], call.targets.size[2])),
        unrolled(graph, graph.layout.mode.lookahead),
        work(unrolled.work()),
        loss(call.options),
        schedule(call.models, graph.layout, {batch}, 1) {}
};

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
    const Unrolled<T>& unrolled = setup_.unrolled;
    LossSum total;
    for (; first < last; first += lanes) {
      read(examples, first, std::min(lanes, last - first));
      LossSum sum;
      if (gradient) {
        unrolled.forward_backward(tile_, false, progress_,
                                  [&](Index pass) { sum += loss_at(pass); });
      } else {
        unrolled.forward(tile_, [&](Index pass) {
          sum += loss_at(pass);
          progress_.add(tile_.count() * setup_.work / unrolled.passes());
        });
      }
      total += sum;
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

  LossSum loss_at(Index pass) const {
    Slot targets = setup_.targets;
    if (setup_.unrolled.passes() > 1) {
      const Index done = pass * graph_.output.width;
      targets = targets.part(done, std::min(graph_.output.width, targets.width - done));
    }
    return setup_.loss.compute(tile_, graph_.output, targets);
  }

  const TrainSetup<T>& setup_;
  const Graph<T>& graph_;
  Array weights_;  // of the one model that the tile sees
  Tile<T> tile_;
  Progress::LocalCounter progress_;
};

}}
