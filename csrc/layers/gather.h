// Copies rows of its inputs in any order. Consecutive rows of one input need no copy.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Gather : public Layer<T> {
  using Layer<T>::y;

 public:
  Gather(const LayerPlan& plan, const Inputs& inputs, Layout& layout) {
    const std::vector<double>& runs = plan.list("runs");
    for (std::size_t i = 0; i < runs.size(); i += 4) {
      const Index input = runs[i], start = runs[i + 1], length = runs[i + 3];
      const Index stride = length > 1 ? runs[i + 2] : 1;
      runs_.push_back({input < 0 ? Slot{} : inputs[input].part(start, 1), stride, length});
    }
    this->is_view = runs_.size() == 1 && runs_[0].first.size() && runs_[0].stride == 1;
    y = this->is_view ? runs_[0].first : layout.allocate(plan.steps, plan.width);
    y.steps = plan.steps, y.width = plan.width;
    layout.work += this->is_view ? 0 : y.size();
  }

  void forward(const Tile<T>& tile) const override {
    T* out = tile.value(y);
    for (const Run& run : runs_) {
      if (run.first.size()) {
        const T* x = tile.value(run.first);
        each_piece(run, tile.lanes(),
                   [=](Index from, Index to, Index n) { copy(x + from, out + to, n); });
      } else {
        std::fill_n(out, run.length * tile.lanes(), T(0));
      }
      out += run.length * tile.lanes();
    }
  }

  void backward(Tile<T>& tile) const override {
    const T* dy = tile.gradient(y);
    for (const Run& run : runs_) {
      const Slot lowest = run.first.part(std::min<Index>(0, (run.length - 1) * run.stride), 1);
      if (run.first.size() && tile.requires_grad(lowest)) {
        T* dx = tile.gradient(run.first);
        each_piece(run, tile.lanes(),
                   [=](Index from, Index to, Index n) { add(dy + to, dx + from, n); });
      }
      dy += run.length * tile.lanes();
    }
  }

 private:
  struct Run {
    Slot first;  // empty for zeros
    Index stride, length;
  };

  // Calls visit(offset in the input, offset in the output, count) for each contiguous piece.
  template <class Visit>
  static TSENGINE_INLINE void each_piece(const Run& run, Index lanes, Visit visit) {
    if (run.stride == 1) return visit(0, 0, run.length * lanes);
    for (Index i = 0, hop = run.stride * lanes; i < run.length; ++i)
      visit(i * hop, i * lanes, lanes);
  }

  std::vector<Run> runs_;
};
TSENGINE_LAYER(Gather)

// Each step is one run, and the runs are evenly spaced.
template <class T>
class StridedView : public Layer<T> {
 public:
  StridedView(const LayerPlan& plan, const Inputs& inputs, Layout&) {
    const std::vector<double>& runs = plan.list("runs");
    Slot& y = this->y = inputs[0].part(runs[1], plan.width);
    y.steps = plan.steps, y.stride = runs[2];
    y.skew = plan.steps > 1 ? runs[5] - runs[1] - plan.width : 0;
    this->is_view = true;
  }

  void forward(const Tile<T>&) const override {}
};
TSENGINE_LAYER(StridedView)

}}
