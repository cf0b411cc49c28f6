// Layers that remove the time axis. Last and the plain Flatten are only views, and need no code.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

// Each lane's mean of term(step, lane). Sums are in double, so that long windows lose nothing.
template <class T, class Term>
TSENGINE_INLINE void mean_over(Index steps, Index lanes, T* mean, Term term) {
  double sums[kMaxLanes<T>];
  std::fill_n(sums, lanes, 0.0);
  for (Index step = 0; step < steps; ++step) {
    TSENGINE_SIMD
    for (Index lane = 0; lane < lanes; ++lane) sums[lane] += term(step, lane);
  }
  TSENGINE_SIMD
  for (Index lane = 0; lane < lanes; ++lane) mean[lane] = T(sums[lane] / steps);
}

template <class T>
class Mean : public Layer<T> {
  using Layer<T>::y;

 public:
  Mean(const LayerPlan&, Slot x, Layout& layout) : x_(x) {
    y = layout.allocate(1, x.width);
    layout.work += x.size();
  }

  void forward(const Tile<T>& tile) const override {
    const Index n = tile.size(y);
    for (Index first = 0; first < n; first += kMaxLanes<T>) {
      const T* x = tile.value(x_) + first;
      mean_over(x_.steps, std::min(kMaxLanes<T>, n - first), tile.value(y) + first,
                [=](Index step, Index i) { return x[step * n + i]; });
    }
  }

  void backward(Tile<T>& tile) const override {
    for (Index step = 0; step < x_.steps; ++step) {
      add_scaled(tile.gradient(y), T(1) / x_.steps, tile.gradient(x_.step(step)), tile.size(y));
    }
  }

 private:
  Slot x_;
};

template <class T>
class FlattenChannelsFirst : public Layer<T> {
  using Layer<T>::y;

 public:
  FlattenChannelsFirst(const LayerPlan&, Slot x, Layout& layout) : x_(x) {
    y = layout.allocate(1, x.size());
  }

  void forward(const Tile<T>& tile) const override {
    const T* from = tile.value(x_);
    T* to = tile.value(y);
    each_row(tile.lanes(), [&](Index in, Index out) { copy(from + in, to + out, tile.lanes()); });
  }

  void backward(Tile<T>& tile) const override {
    const T* dy = tile.gradient(y);
    T* dx = tile.gradient(x_);
    each_row(tile.lanes(), [&](Index in, Index out) { add(dy + out, dx + in, tile.lanes()); });
  }

 private:
  template <class F>
  void each_row(Index lanes, F move) const {
    for (Index step = 0; step < x_.steps; ++step) {
      for (Index k = 0; k < x_.width; ++k) {
        move((step * x_.width + k) * lanes, (k * x_.steps + step) * lanes);
      }
    }
  }

  Slot x_;
};

}}
