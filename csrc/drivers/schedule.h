// Which sequences there are, in what order they are taken, and how they are cut into tiles.
#pragma once

#include "drivers/workers.h"
#include "tile/tile.h"

namespace tsengine { namespace {

struct Sequence {
  Index series, model;
  Index branch;  // which of its series' sequences: an origin and a path, or a position
};

// Those of a tile. Each field has its own array, so that loops over the lanes vectorise.
template <class T>
struct Sequences {
  Index series[kMaxLanes<T>], model[kMaxLanes<T>], branch[kMaxLanes<T>];

  TSENGINE_INLINE Sequence operator[](Index i) const { return {series[i], model[i], branch[i]}; }
  TSENGINE_INLINE void set(Index i, Sequence one) {
    series[i] = one.series, model[i] = one.model, branch[i] = one.branch;
  }
};

// Sequences are numbered by ensemble member, then series in series_order, then branch.
template <class T>
class Schedule {
  static constexpr Index W = kWidth<T>;
  // A tile is narrowed to keep below these, first to one vector and then to one sequence.
  static constexpr double kLargeBytes = 8 << 20, kHugeBytes = 64 << 20;
  // Transposing weights in memory takes as long as doing it in registers this many times.
  static constexpr double kWorthTransposing = 6;

 public:
  struct Shape {
    Index series, branches = 1;
    bool ensemble = false;
    double passes = 1;  // how many times each sequence goes through the graph
    Index copies = 1;   // the neighbouring lanes that each sequence takes, up to kMaxLanes
  };

  Schedule(const Models& models, const Layout& layout, Shape shape, int available_threads)
      : models_(models),
        shape_(shape),
        total_(shape.series * shape.branches * (shape.ensemble ? models.weights.size[0] : 1)),
        work_(shape.passes * shape.copies * layout.work),
        threads_(threads_for(total_ * work_, available_threads)) {
    choose_capacity(layout);
    const Index sharing = models.weights.size[0] == 1 ? total_ : shape.branches;
    capacity_.transposes = sharing * work_ > kWorthTransposing * layout.plan.parameter_count;
  }

  Index total() const { return total_; }
  int threads() const { return threads_; }
  Capacity capacity() const { return capacity_; }

  // The most sequences in a tile.
  Index tile_size() const { return capacity_.shared / shape_.copies; }

  // About how long the work takes, in multiply-adds of a vector, if threads take it in `batch`es.
  double duration(double overhead_per_pass, Index batch) const {
    // A lone sequence fills its vectors with units, but loads a vector of weights for each.
    constexpr double kLoneVectors = 3.0 / W;
    const Index count = next_count(0, std::min(batch, total_)), lanes = count * shape_.copies;
    const double vectors = lanes == 1 ? kLoneVectors : divide_up(lanes, W);
    const double tile = shape_.passes * overhead_per_pass + vectors * work_ / shape_.copies;
    const Index busy = std::min<Index>(threads_, divide_up(total_, batch));
    return tile * divide_up(divide_up(total_, count), busy);
  }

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
    Sequences<T> sequences;
    const Index copies = shape_.copies;
    for (Index count; first < last; first += count) {
      count = next_count(first, std::min(lanes, last - first));
      list(first, count, sequences);
      for (Index lane = count * copies - 1; copies > 1 && lane > 0; --lane)
        sequences.set(lane, sequences[lane / copies]);
      tile.start(count * copies, [&](Index i) { return sequences.model[i]; });
      visit(sequences, first);
    }
  }

 private:
  TSENGINE_INLINE void list(Index first, Index count, Sequences<T>& sequences) const {
    if (shape_.branches == 1 && !shape_.ensemble && !models_.series_order && !models_.model_index) {
      const bool model_per_series = models_.weights.size[0] > 1;
      for (Index i = 0; i < count; ++i)
        sequences.set(i, {first + i, model_per_series ? first + i : 0, 0});
      return;
    }
    Index number = first / shape_.branches, branch = first % shape_.branches;
    for (Index i = 0; i < count; ++number, branch = 0) {
      const Sequence next = sequence_of(number);
      for (; branch < shape_.branches && i < count; ++branch, ++i) {
        sequences.set(i, {next.series, next.model, branch});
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
    const Index same = same_model(first, std::min(left, tile_size()));
    // Weights that leave room for just one vector of models make that cost three of one model.
    const Index worth_own_tile = capacity_.mixed > W ? W : divide_up(W + 1, 3);
    if (same < worth_own_tile && same < left && capacity_.mixed > 0)
      return std::min(left, capacity_.mixed);
    return same <= max_unbatched_ ? 1 : same;
  }

  // Whole register blocks of three or six vectors, as many as `bytes_per_vector` lets fit in L1.
  static Index lanes_in_cache(double bytes_per_vector, Caches caches) {
    const Index sixes = Index(caches.l1 / bytes_per_vector) / 6;
    return std::min(kMaxLanes<T>, sixes > 0 ? 6 * sixes * W : 3 * W);
  }

  void choose_capacity(const Layout& layout) {
    const bool backward = layout.mode.backward;
    // Gradients are summed tile by tile, and must get the same bits on any machine.
    const Caches caches = backward ? kSmallestCaches : kCaches;
    const double values =
        double(layout.rows + layout.saved_rows) * kVectorBytes * (backward ? 2 : 1);
    const double weights = double(layout.plan.parameter_count) * kVectorBytes;
    // Layers wide enough to fill vectors run a few sequences faster one by one. Each then loads
    // all the weights, which from the L2 cache takes a quarter as long as a whole vector of lanes.
    max_unbatched_ = weights > caches.l1 ? std::min<Index>(W / 2, 4) : 1;
    max_lanes_ = values > kHugeBytes        ? 1
                 : 3 * values > kLargeBytes ? W
                                            : lanes_in_cache(values, caches);
    if (backward) {
      // So large a tile leaves the cache at any width, and one vector makes products wait for
      // loads.
      if (max_lanes_ == W && 2 * values <= kHugeBytes) max_lanes_ = 2 * W;
      // Each tile ends with a pass over the weights' gradients, which outweighs leaving L1.
      max_lanes_ = std::max(max_lanes_, std::min(kMaxLanes<T>, Index(caches.l2 / values) * W));
      capacity_ = {total_ <= max_unbatched_ ? 1 : std::min(max_lanes_, round_up(total_, W)), 0};
      return;
    }
    if (const Index copies = shape_.copies; copies > 1) {
      const Index fitting = std::max<Index>(1, max_lanes_ / copies);
      capacity_ = {round_up(std::min(fitting, divide_up(total_, threads_)) * copies, W), 0};
      max_unbatched_ = 1;
      return;
    }
    const Index shared = lanes_for(total_, threads_);
    const Index mixed = 3 * weights <= caches.l2 ? lanes_in_cache(values + weights, caches) : W;
    const bool mixes = models_.weights.size[0] > 1 && weights <= caches.l2 && shared > 1;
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
