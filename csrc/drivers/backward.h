// The gradients of any graph. Each tile runs forward again, so no activation outlives the cache.
//
// A model's sequences are cut into pieces by their number alone, and the pieces' gradients are
// added in order. So the result depends neither on the threads nor on other models.
#pragma once

#include "drivers/batch.h"
#include "drivers/long_conv.h"

namespace tsengine { namespace {

// Each piece ends with a pass over all the weights, so a model gets no more than threads can use.
constexpr Index kMaxPieces = 32;

struct Piece {
  Index first, last, model, lanes;
};

// Pieces hold whole series, because the positions of a convolution add to the same input gradients.
template <class T>
std::vector<Piece> cut_into_pieces(const Schedule<T>& schedule, Index branches) {
  std::vector<Piece> pieces;
  for (Index first = 0; first < schedule.total();) {
    const Index count = schedule.same_model(first, schedule.total() - first), end = first + count;
    const Index lanes = schedule.lanes_for(count, 2);  // even, for any even number of threads
    const Index size = round_up(divide_up(count, kMaxPieces), round_up(lanes, branches));
    for (const Index model = schedule.model_at(first); first < end; first = pieces.back().last) {
      pieces.push_back({first, std::min(first + size, end), model, lanes});
    }
  }
  return pieces;
}

template <class T, class Data>
void backward(int threads, const BackwardCall<Data>& call) {
  const Data& data = call.data;
  if (data.x.size[0] == 0) return;
  const Graph<T>& graph = Graph<T>::of(call.models.plan, {true, has_state(call.gradients)});
  const Index per_series = branches(call.gradients), parameters = call.models.plan.parameter_count;
  const Schedule<T> schedule(call.models, graph.layout, {data.x.size[0], per_series, false, 4},
                             threads);
  const std::vector<Piece> pieces = cut_into_pieces(schedule, per_series);
  const Index count = pieces.size(), wave = std::min(count, kMaxPieces);
  schedule.require_per_thread(Tile<T>::bytes(graph.layout, schedule.capacity()) +
                              double(wave) * parameters * sizeof(T));

  Buffer<T> partial(wave * parameters);
  Workers<Tile<T>> workers(schedule.threads());
  for (Index done = 0; done < count; done += wave) {
    const auto task = [&](Tile<T>& tile, Index number) {
      const Piece& piece = pieces[done + number];
      tile.dweights().start(partial.data() + number * parameters);
      schedule.for_each_tile(
          tile, piece.first, piece.last,
          [&](const Sequence* sequences, Index) {
            const TileView<T> view{graph, tile, sequences};
            read_inputs(data, view);
            graph.forward(tile);
            tile.clear_gradients();
            read_output_gradients(call.gradients, view);
            graph.backward(tile);
            write_input_gradients(call.gradients, view);
          },
          piece.lanes);
    };
    const Index tasks = std::min(wave, count - done);
    workers.run(tasks, nullptr, task, graph.layout, call.models.weights, schedule.capacity());
    for (Index number = 0; number < tasks; ++number) {
      T* gradient = call.dweights.template at<T>(pieces[done + number].model);
      add(partial.data() + number * parameters, gradient, parameters);
    }
  }
}

}}
