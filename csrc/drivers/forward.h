// One pass through any graph.
#pragma once

#include "drivers/batch.h"
#include "drivers/long_conv.h"

namespace tsengine { namespace {

template <class T, class Data>
void forward(int threads, const ForwardCall<Data>& call) {
  const Data& data = call.data;
  if (data.x.size[0] == 0) return;
  const Graph<T>& graph = Graph<T>::of(call.models.plan, {false, has_state(data)});
  const Schedule<T> schedule(call.models, graph.layout, {data.x.size[0], branches(data)}, threads);
  schedule.require_per_thread(Tile<T>::bytes(graph.layout, schedule.capacity()));

  const Index size = schedule.task_size(schedule.capacity().shared);
  const auto task = [&](Tile<T>& tile, Index number) {
    const Index first = number * size, last = std::min(first + size, schedule.total());
    schedule.for_each_tile(tile, first, last, [&](const Sequence* sequences, Index) {
      const TileView<T> view{graph, tile, sequences};
      read_inputs(data, view);
      graph.forward(tile);
      write_outputs(data, view);
    });
  };
  Workers<Tile<T>>(schedule.threads())
      .run(divide_up(schedule.total(), size), nullptr, task, graph.layout, call.models.weights,
           schedule.capacity());
}

}}
