// The gradients of any graph. Each tile first computes what the forward pass has not saved.
#pragma once

#include "drivers/long_conv.h"
#include "drivers/pieces.h"

namespace tsengine { namespace {

// Adding up this many weights' gradients takes longer than waking a thread.
constexpr Index kWeightsPerTask = 64 << 10;

template <class T, class Data>
void backward_tile(const BackwardCall<Data>& call, const Pieces<T>& pieces, Tile<T>& tile,
                   TileView<T> view, Progress& progress) {
  const Graph<T>& graph = pieces.graph;
  read_inputs(call.data, view);
  if constexpr (std::is_same_v<Data, Batch>) {
    if (pieces.unrolled.passes() > 1) {
      T* const dy = tile.value(graph.layout.spare);
      const Index size = tile.size(graph.output);
      view.read(call.gradients.y, dy);
      tile.fill_padding_lanes(dy, pieces.unrolled.passes() * graph.output.size(), 0);
      Progress::LocalCounter counter(progress);
      pieces.unrolled.forward_backward(tile, bool(call.gradients.x), counter, [&](Index pass) {
        add(dy + pass * size, tile.gradient(graph.output), size);
      });
      return write_input_gradients(call.gradients, view);
    }
  }
  tile.set_input_requires_grad(wants_input_gradients(call.gradients));
  tile.limit_input_gradient(wanted_input_rows(call.gradients));
  call.saved ? graph.recompute(tile) : graph.forward(tile);
  tile.clear_gradients();
  read_output_gradients(call.gradients, view);
  graph.backward(tile);
  write_input_gradients(call.gradients, view);
}

template <class T, class Data>
void backward(int threads, const BackwardCall<Data>& call) {
  const Data &data = call.data, &gradients = call.gradients;
  if (data.x.size[0] == 0) return;
  const Pieces<T> pieces(call.models, has_state(gradients), data.x.size[0], branches(gradients),
                         threads, steps_slid(data, call.models.plan));
  pieces.check_saved(call.saved);
  const Graph<T>& graph = pieces.graph;
  const Capacity capacity = pieces.capacity();
  const Index parameters = call.models.plan.parameter_count;
  const Index wave = std::min(pieces.count(), kMaxPieces);
  pieces.schedule.require_per_thread(Tile<T>::bytes(graph.layout, capacity) +
                                     double(wave) * parameters * sizeof(T));

  Buffer<T> partial(wave * parameters);
  // One tile of a rollout may take too long for an interrupt to wait.
  Progress progress(pieces.schedule.total() * pieces.unrolled.work());
  Progress* const watched = pieces.unrolled.passes() > 1 ? &progress : nullptr;
  Workers<Tile<T>> workers(pieces.schedule.threads());
  for (Index done = 0; done < pieces.count(); done += wave) {
    const auto total_of = [&](Index number) {
      return call.dweights.template at<T>(pieces[done + number].model);
    };
    // A model's first piece in a call adds straight to its total.
    const auto is_first = [&](Index number) {
      return done + number == 0 || pieces[done + number - 1].model != pieces[done + number].model;
    };
    const auto task = [&](Tile<T>& tile, Index number) {
      if (is_first(number)) {
        tile.dweights().start_on_zeros(total_of(number));
      } else {
        tile.dweights().start(partial.data() + number * parameters);
      }
      pieces.for_each_tile(tile, pieces[done + number], call.saved, [&](TileView<T> view) {
        backward_tile(call, pieces, tile, view, progress);
      });
    };
    const Index tasks = std::min(wave, pieces.count() - done);
    workers.run(tasks, watched, task, graph.layout, call.models.weights, capacity,
                call.saved ? Passes::backward_from_saved : Passes::all);
    const auto add_up = [&](int, Index part) {
      const Index first = part * kWeightsPerTask,
                  count = std::min(kWeightsPerTask, parameters - first);
      for (Index number = 0; number < tasks; ++number) {
        if (!is_first(number))
          add(partial.data() + number * parameters + first, total_of(number) + first, count);
      }
    };
    run_tasks(pieces.schedule.threads(), divide_up(parameters, kWeightsPerTask), std::ref(add_up));
  }
}

}}
