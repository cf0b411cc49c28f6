// Skip connections from the scaled window to the output.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Skip : public Layer<T> {
  using Layer<T>::y;

 public:
  Skip(const LayerPlan& plan, Slot x, Layout& layout)
      : x_(x), window_(layout.scalings.back().window) {
    y = layout.allocate(1, x.width);
    const Index lag = plan.option("lag");
    for (Index ahead = 0; Index(sources_.size()) < x.width; ++ahead) {
      for (const Index channel : layout.plan.targets) {
        sources_.push_back((window_.steps - lag + ahead % lag) * window_.width + channel);
      }
    }
  }

  void forward(const Tile<T>& tile) const override {
    const Index lanes = tile.lanes();
    copy(tile.value(x_), tile.value(y), tile.size(y));
    for (Index row = 0; row < y.width; ++row) {
      add(tile.value(window_) + sources_[row] * lanes, tile.value(y) + row * lanes, lanes);
    }
  }

  void backward(Tile<T>& tile) const override {
    const Index lanes = tile.lanes();
    add(tile.gradient(y), tile.gradient(x_), tile.size(y));
    for (Index row = 0; row < y.width; ++row) {
      add(tile.gradient(y) + row * lanes, tile.gradient(window_) + sources_[row] * lanes, lanes);
    }
  }

 private:
  Slot x_, window_;
  std::vector<Index> sources_;  // for each output, its row in the window
};

template <class T>
class LinearSkip : public Layer<T> {
  using Layer<T>::y;

 public:
  LinearSkip(const LayerPlan& plan, Slot x, Layout& layout)
      : x_(x), window_(layout.scalings.back().window.flat()), weight_(plan.parameter("weight")) {
    y = layout.allocate(1, x.width);
    layout.work += double(y.width) * window_.width;
  }

  void forward(const Tile<T>& tile) const override {
    tile.compute(Product<T>(tile.value(y), y.width)
                     .plus(tile.matrix(weight_), tile.value(window_), window_.width));
    add(tile.value(x_), tile.value(y), tile.size(y));
  }

  void backward(Tile<T>& tile) const override {
    add(tile.gradient(y), tile.gradient(x_), tile.size(y));
    backward_linear(tile, weight_, window_, y);
  }

 private:
  Slot x_, window_;
  Parameter weight_;
};

}}
