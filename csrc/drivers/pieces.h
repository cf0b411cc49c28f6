// How the backward pass cuts a batch into pieces, and where a forward pass saves values for each.
//
// A model's sequences are cut by their number alone, and the pieces' gradients are added in order.
// So the result depends neither on the threads, nor on other models, nor on what was saved.
#pragma once

#include "drivers/batch.h"
#include "drivers/unrolled.h"

namespace tsengine { namespace {

// Each piece ends with a pass over all the weights, so a model gets no more than threads can use.
constexpr Index kMaxPieces = 32;

template <class T>
class Pieces {
  // Larger blocks leave the last cache, and glibc maps them afresh for each call. They gain only
  // if a value takes this many multiply-adds, and up to a size that no one will miss.
  static constexpr double kCachedBytes = 30 << 20, kWorthSavingUncached = 64, kMaxBytes = 256 << 20;

 public:
  struct Piece {
    Index first, last, model, lanes;
    Index saved;  // where its values start among the saved ones
  };

  // Pieces hold whole series, as the positions of a convolution add to the same input gradients.
  // In a rollout, the window is `slid` over so many steps.
  Pieces(const Models& models, bool stateful, Index series, Index branches, int threads,
         Index slid = 0)
      : graph(Graph<T>::of(models.plan, mode(models.plan, stateful, slid))),
        unrolled(graph, slid),
        schedule(models, graph.layout, {series, branches, false, 4.0 * unrolled.passes()},
                 threads) {
    for (Index first = 0; first < schedule.total();) {
      const Index count = schedule.same_model(first, schedule.total() - first), end = first + count;
      const Index lanes = schedule.lanes_for(count, 2);  // even, for any even number of threads
      most_lanes_ = std::max(most_lanes_, lanes);
      const Index size = round_up(divide_up(count, kMaxPieces), round_up(lanes, branches));
      for (const Index model = schedule.model_at(first); first < end; first = all_.back().last) {
        all_.push_back({first, std::min(first + size, end), model, lanes, saved_size_});
        const Index padded = round_up(all_.back().last - first, std::min(lanes, kWidth<T>));
        saved_size_ += round_up(padded * graph.layout.saved_rows, kWidth<T>);
      }
    }
  }

  Capacity capacity() const { return {most_lanes_, 0, schedule.capacity().transposes}; }
  Index count() const { return all_.size(); }
  const Piece& operator[](Index number) const { return all_[number]; }

  // How many values a forward pass should save. With none, it can fuse more and reuse its rows.
  Index saved_size() const {
    const double bytes = double(saved_size_) * sizeof(T);
    const bool costly = graph.saved_work >= kWorthSavingUncached * graph.layout.saved_rows;
    const bool most_of_the_work = 2 * graph.saved_work >= graph.layout.work;
    return most_of_the_work && bytes <= (costly ? kMaxBytes : kCachedBytes) ? saved_size_ : 0;
  }

  void check_saved(const Array& saved) const {
    const bool fits = saved.item_size == sizeof(T) && saved.size[0] == saved_size_ &&
                      saved.stride[0] == 1 && saved.size[1] == 1;
    if (saved && !fits)
      throw std::invalid_argument("the saved activations do not fit this call's inputs");
  }

  // Starts `tile` on each part of a piece in turn, and calls visit(a view of it).
  template <class Visit>
  void for_each_tile(Tile<T>& tile, const Piece& piece, const Array& saved, Visit visit) const {
    const auto visit_tile = [&](const Sequences<T>& sequences, Index first) {
      if (saved)
        tile.use_saved(saved.at<T>(piece.saved + (first - piece.first) * graph.layout.saved_rows));
      visit(TileView<T>{graph, tile, sequences});
    };
    schedule.for_each_tile(tile, piece.first, piece.last, visit_tile, piece.lanes);
  }

  const Graph<T>& graph;
  const Unrolled<T> unrolled;
  const Schedule<T> schedule;

 private:
  // A rollout keeps its outputs' gradients in the spare rows. Its room is rounded up to a power of
  // two, as a graph is built and kept for each size.
  static Mode mode(const GraphPlan& plan, bool stateful, Index slid) {
    if (slid == 0) return {true, stateful};
    Index room = 1;
    while (room < slid) room *= 2;
    return {true, stateful, room, room * Index(plan.targets.size()) + plan.outputs};
  }

  std::vector<Piece> all_;
  Index saved_size_ = 0, most_lanes_ = 1;
};

template <class T>
Index saved_size(const Models& models, Index series, bool stateful) {
  return series > 0 ? Pieces<T>(models, stateful, series, 1, 1).saved_size() : 0;
}

}}
