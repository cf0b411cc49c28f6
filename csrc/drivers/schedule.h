// Which sequences there are, in what order they are taken, and how they are cut into tiles.
#pragma once

#include "drivers/workers.h"
#include "tile/tile.h"

namespace tsengine { namespace {

struct Sequence {
  Index series, model;
  Index branch;  // which of its series' sequences: an origin and a path, or a position
};

// Sequences are numbered by ensemble member, then series in series_order, then branch.
template <class T>
class Schedule {
  static constexpr Index W = kWidth<T>;
  // The smallest caches among the processors that have AVX2.
  static constexpr double kL1Bytes = 32 << 10, kL2Bytes = 256 << 10;
  // A tile is narrowed to keep below these, first to one vector and then to one sequence.
  static constexpr double kLargeBytes = 8 << 20, kHugeBytes = 64 << 20;

 public:
  struct Shape {
    Index series, branches = 1;
    bool ensemble = false;
    double passes = 1;  // how many times each sequence goes through the graph
  };

  Schedule(const Models& models, const Layout& layout, Shape shape, int available_threads)
      : models_(models),
        shape_(shape),
        total_(shape.series * shape.branches * (shape.ensemble ? models.weights.size[0] : 1)),
        work_(shape.passes * layout.work),
        threads_(threads_for(total_ * work_, available_threads)) {
    choose_capacity(layout);
  }

  Index total() const { return total_; }
  int threads() const { return threads_; }
  Capacity capacity() const { return capacity_; }

  // Throws unless each thread that will have work can allocate `bytes`.
  void require_per_thread(double bytes) const {
    require_scratch(bytes * std::min<Index>(threads_, total_));
  }

  // Sequences to a task: whole multiples of `unit`.
  Index task_size(Index unit) const {
    const Index even = total_ / unit / (threads_ * kTasksPerThread);
    return unit * std::max<Index>(1, std::min<double>(even, kWorkPerTask / (unit * work_)));
  }

  // The lanes with which `count` sequences make equal tiles, a multiple of `multiple` in number.
  Index lanes_for(Index count, Index multiple) const {
    if (count <= max_unbatched_ || max_lanes_ == 1) return 1;
    return round_up(divide_up(count, round_up(divide_up(count, max_lanes_), multiple)), W);
  }

  Index model_at(Index number) const { return sequence_of(number / shape_.branches).model; }

  // How many sequences from `first` on, up to `limit`, have the same model.
  Index same_model(Index first, Index limit) const {
    if (models_.weights.size[0] == 1) return limit;
    const Index model = model_at(first), branches = shape_.branches;
    Index end = first / branches + 1;
    while (end * branches < first + limit && sequence_of(end).model == model) ++end;
    return std::min(limit, end * branches - first);
  }

  // Starts `tile` on each part of [first, last) in turn, and calls visit(sequences, number of
  // the first of them).
  template <class Visit>
  void for_each_tile(Tile<T>& tile, Index first, Index last, Visit visit,
                     Index lanes = kMaxLanes<T>) const {
    Sequence sequences[kMaxLanes<T>];
    for (Index count; first < last; first += count) {
      count = next_count(first, std::min(lanes, last - first));
      list(first, count, sequences);
      tile.start(count, [&](Index i) { return sequences[i].model; });
      visit(sequences, first);
    }
  }

 private:
  TSENGINE_INLINE void list(Index first, Index count, Sequence* __restrict sequences) const {
    if (shape_.branches == 1 && !shape_.ensemble && !models_.series_order && !models_.model_index) {
      const Index model_per_series = models_.weights.size[0] > 1;
      for (Index i = 0; i < count; ++i)
        sequences[i] = {first + i, model_per_series * (first + i), 0};
      return;
    }
    Index number = first / shape_.branches, branch = first % shape_.branches;
    for (Index i = 0; i < count; ++number, branch = 0) {
      const Sequence next = sequence_of(number);
      for (; branch < shape_.branches && i < count; ++branch, ++i) {
        sequences[i] = {next.series, next.model, branch};
      }
    }
  }

  // The series and model of the given group of branches.
  TSENGINE_INLINE Sequence sequence_of(Index number) const {
    const Index rank = shape_.ensemble ? number % shape_.series : number;
    const Index series = models_.series_order ? *models_.series_order.at<Index>(rank) : rank;
    if (shape_.ensemble) return {series, number / shape_.series, 0};
    if (models_.model_index) return {series, *models_.model_index.at<Index>(series), 0};
    return {series, models_.weights.size[0] == 1 ? 0 : series, 0};
  }

  Index next_count(Index first, Index left) const {
    const Index same = same_model(first, std::min(left, capacity_.shared));
    if (same < W && same < left && capacity_.mixed > 0) return std::min(left, capacity_.mixed);
    return same <= max_unbatched_ ? 1 : same;
  }

  // Whole register blocks of three or six vectors, as many as `bytes_per_vector` lets fit in L1.
  static Index lanes_in_cache(double bytes_per_vector) {
    const Index sixes = Index(kL1Bytes / bytes_per_vector) / 6;
    return std::min(kMaxLanes<T>, sixes > 0 ? 6 * sixes * W : 3 * W);
  }

  void choose_capacity(const Layout& layout) {
    const bool backward = layout.mode.backward;
    const double values =
        double(layout.rows + layout.saved_rows) * kVectorBytes * (backward ? 2 : 1);
    const double weights = double(layout.plan.parameter_count) * kVectorBytes;
    // Layers wide enough to fill vectors run a few sequences faster one by one. Each then loads
    // all the weights, which from the L2 cache takes a quarter as long as a whole vector of lanes.
    max_unbatched_ = weights > kL1Bytes ? std::min<Index>(W / 2, 4) : 1;
    max_lanes_ = values > kHugeBytes ? 1 : 3 * values > kLargeBytes ? W : lanes_in_cache(values);
    if (backward) {
      // So large a tile leaves the cache at any width, and one vector makes products wait for
      // loads.
      if (max_lanes_ == W && 2 * values <= kHugeBytes) max_lanes_ = 2 * W;
      // Each tile ends with a pass over the weights' gradients, which outweighs leaving L1.
      max_lanes_ = std::max(max_lanes_, std::min(kMaxLanes<T>, Index(kL2Bytes / values) * W));
      capacity_ = {total_ <= max_unbatched_ ? 1 : std::min(max_lanes_, round_up(total_, W)), 0};
      return;
    }
    const Index shared = lanes_for(total_, threads_);
    const Index mixed = 3 * weights <= kL2Bytes ? lanes_in_cache(values + weights) : W;
    const bool mixes = models_.weights.size[0] > 1 && weights <= kL2Bytes && shared > 1;
    capacity_ = {shared, mixes ? std::min(shared, mixed) : 0};
  }

  const Models& models_;
  Shape shape_;
  Index total_;
  double work_;  // of one sequence
  int threads_;
  Capacity capacity_{};
  Index max_lanes_ = 1, max_unbatched_ = 1;
};

}}
