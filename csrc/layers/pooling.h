// Pooling along time.
#pragma once

#include "layers/sliding.h"

namespace tsengine { namespace {

template <class T>
class Pool : public Layer<T> {
 public:
  Pool(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : x_(inputs[0]), sliding_(plan, plan.option("size"), 1, x_.steps) {
    this->y = layout.allocate(plan.steps, plan.width);
    layout.work += 2.0 * this->y.size() * sliding_.size;
  }

 protected:
  // Calls visit(one step of the input, the step of the output that it goes into), oldest first.
  template <class Visit>
  TSENGINE_INLINE void each_pair(Index position, Visit visit) const {
    const RealTaps taps = sliding_.at(position);
    for (Index tap = 0; tap < taps.count; ++tap)
      visit(x_.step(taps.step + tap), this->y.step(position));
  }

  Slot x_;
  Sliding sliding_;
};

template <class T>
class AvgPool : public Pool<T> {
  using Layer<T>::y;

 public:
  using Pool<T>::Pool;

  void forward(const Tile<T>& tile) const override {
    std::fill_n(tile.value(y), tile.size(y), T(0));
    for (Index position = 0; position < y.steps; ++position) {
      this->each_pair(position, [&](const Slot& in, const Slot& out) {
        add_scaled(tile.value(in), T(1) / this->sliding_.size, tile.value(out), tile.size(out));
      });
    }
  }

  void backward(Tile<T>& tile) const override {
    for (Index position = 0; position < y.steps; ++position) {
      this->each_pair(position, [&](const Slot& in, const Slot& out) {
        add_scaled(tile.gradient(out), T(1) / this->sliding_.size, tile.gradient(in),
                   tile.size(in));
      });
    }
  }
};
TSENGINE_LAYER(AvgPool)

template <class T>
class MaxPool : public Pool<T> {
  using Layer<T>::y;

 public:
  using Pool<T>::Pool;

  void forward(const Tile<T>& tile) const override {
    const Index n = y.width * tile.lanes();
    std::fill_n(tile.value(y), tile.size(y), -std::numeric_limits<T>::infinity());
    for (Index position = 0; position < y.steps; ++position) {
      this->each_pair(position, [&](const Slot& in, const Slot& out) {
        const T* x = tile.value(in);
        T* top = tile.value(out);
        TSENGINE_SIMD
        for (Index i = 0; i < n; ++i) top[i] = ((x[i] > top[i]) | (x[i] != x[i])) ? x[i] : top[i];
      });
    }
  }

  // The first of equal maxima takes the whole gradient, as in torch.
  void backward(Tile<T>& tile) const override {
    const Index n = y.width * tile.lanes();
    for (Index position = 0; position < y.steps; ++position) {
      this->each_pair(position, [&](const Slot& in, const Slot& out) {
        const T *x = tile.value(in), *top = tile.value(out);
        T *dx = tile.gradient(in), *dy = tile.gradient(out);
        TSENGINE_SIMD
        for (Index i = 0; i < n; ++i) {
          const bool wins = (x[i] == top[i]) | (x[i] != x[i]);
          const T gradient = dy[i];
          dx[i] += wins ? gradient : 0;
          dy[i] = wins ? 0 : gradient;
        }
      });
    }
  }
};
TSENGINE_LAYER(MaxPool)

}}
