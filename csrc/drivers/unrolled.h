// Backpropagation through a rollout, on one tile.
//
// The window slides over its own forecasts, and their gradients add up in the same rows. Going
// back, each pass runs forward again, so one tile serves them all. The steps after the window
// must hold the known inputs already.
#pragma once

#include "layers/graph.h"

namespace tsengine { namespace {

template <class T>
class Unrolled {
 public:
  // The window slides over so many `steps`. With none, this is one pass of any graph.
  Unrolled(const Graph<T>& graph, Index steps)
      : graph_(graph),
        plan_(graph.layout.plan),
        advance_(graph.output.width / std::max<Index>(1, plan_.targets.size())),
        passes_(steps > 0 ? 1 + steps / advance_ : 1) {}

  Index passes() const { return passes_; }
  // Of `forward_backward`, for one sequence.
  double work() const { return (4 * passes_ - 1) * graph_.layout.work; }

  // Calls visit(pass) while the tile has the output of each.
  template <class Visit>
  void forward(Tile<T>& tile, Visit visit) const {
    for (Index pass = 0; pass < passes_; ++pass) {
      run(tile, pass), visit(pass);
      if (pass + 1 < passes_) feed_back(tile, pass);
    }
  }

  // seed(pass) gives the output the gradient that it has apart from later passes. The window ends
  // up at its start.
  template <class Seed>
  void forward_backward(Tile<T>& tile, bool input_requires_grad, Progress::LocalCounter& progress,
                        Seed seed) const {
    const Index last = passes_ - 1;
    const double work = tile.count() * graph_.layout.work;
    for (Index pass = 0; pass < last; ++pass)
      run(tile, pass), feed_back(tile, pass), progress.add(work);
    for (Index pass = last; pass >= 0; --pass) {
      run(tile, pass);
      tile.clear_gradients(pass == last && (last > 0 || input_requires_grad));
      seed(pass);
      if (pass < last) {
        each_forecast(pass, [&](const Slot& output, const Slot& input) {
          add(tile.gradient(input), tile.gradient(output), tile.lanes());
        });
      }
      tile.set_input_requires_grad(pass > 0 || input_requires_grad);
      graph_.backward(tile);
      progress.add(3 * work);
    }
  }

 private:
  void run(Tile<T>& tile, Index pass) const {
    tile.slide_to(pass * advance_);
    graph_.forward(tile);
  }

  void feed_back(const Tile<T>& tile, Index pass) const {
    each_forecast(pass, [&](const Slot& output, const Slot& input) {
      copy(tile.value(output), tile.value(input), tile.lanes());
    });
    for (Index ahead = 0; ahead < advance_; ++ahead) {
      for (const Index channel : plan_.past_only) {
        const T* before = tile.value(after_window(pass, ahead - 1, channel));
        copy(before, tile.value(after_window(pass, ahead, channel)), tile.lanes());
      }
    }
  }

  // Calls visit(a row of the pass's output, the row of the input that it becomes).
  template <class Visit>
  void each_forecast(Index pass, Visit visit) const {
    for (Index ahead = 0, row = 0; ahead < advance_; ++ahead) {
      for (const Index channel : plan_.targets) {
        visit(graph_.output.part(row++, 1), after_window(pass, ahead, channel));
      }
    }
  }

  Slot after_window(Index pass, Index ahead, Index channel) const {
    const Slot& input = graph_.layout.input;
    const Index step = plan_.window + pass * advance_ + ahead;
    return {input.row + step * input.width + channel, 1, 1};
  }

  const Graph<T>& graph_;
  const GraphPlan& plan_;
  Index advance_, passes_;
};

}}
