// One pass through any graph.
#pragma once

#include "drivers/long_conv.h"
#include "drivers/pieces.h"

namespace tsengine { namespace {

template <class T, class Data>
void forward_tile(const Data& data, TileView<T> view) {
  read_inputs(data, view);
  view.graph.forward(view.tile);
  write_outputs(data, view);
}

// On the tiles that the backward pass will have, so that each finds its saved rows in place.
template <class T, class Data>
void forward_and_save(int threads, const ForwardCall<Data>& call) {
  const Data& data = call.data;
  const Pieces<T> pieces(call.models, has_state(data), data.x.size[0], branches(data), threads);
  pieces.check_saved(call.saved);
  const Layout& layout = pieces.graph.layout;
  pieces.schedule.require_per_thread(Tile<T>::bytes(layout, pieces.capacity()));

  const auto task = [&](Tile<T>& tile, Index number) {
    pieces.for_each_tile(tile, pieces[number], call.saved,
                         [&](TileView<T> view) { forward_tile(data, view); });
  };
  Workers<Tile<T>>(pieces.schedule.threads())
      .run(pieces.count(), nullptr, task, layout, call.models.weights, pieces.capacity(),
           Passes::forward_to_saved);
}

template <class T, class Data>
void forward(int threads, const ForwardCall<Data>& call) {
  const Data& data = call.data;
  if (data.x.size[0] == 0) return;
  if (call.saved) return forward_and_save<T>(threads, call);
  const Graph<T>& graph = Graph<T>::of(call.models.plan, {false, has_state(data)});
  const Schedule<T> schedule(call.models, graph.layout, {data.x.size[0], branches(data)}, threads);
  schedule.require_per_thread(Tile<T>::bytes(graph.layout, schedule.capacity()));

  const Index size = schedule.task_size(schedule.capacity().shared);
  const auto task = [&](Tile<T>& tile, Index number) {
    const Index first = number * size, last = std::min(first + size, schedule.total());
    schedule.for_each_tile(tile, first, last, [&](const Sequences<T>& sequences, Index) {
      forward_tile(data, TileView<T>{graph, tile, sequences});
    });
  };
  Workers<Tile<T>>(schedule.threads())
      .run(divide_up(schedule.total(), size), nullptr, task, graph.layout, call.models.weights,
           schedule.capacity());
}

}}
