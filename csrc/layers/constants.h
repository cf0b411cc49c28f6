// Layers without inputs.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Constant : public Layer<T> {
  using Layer<T>::y;

 public:
  Constant(const LayerPlan& plan, const Inputs&, Layout& layout) : values_(plan.list("values")) {
    y = layout.allocate(1, plan.width);
  }

  void forward(const Tile<T>& tile) const override {
    for (Index row = 0; row < y.width; ++row)
      std::fill_n(tile.value(y) + row * tile.lanes(), tile.lanes(), T(values_[row]));
  }

 private:
  const std::vector<double>& values_;
};
TSENGINE_LAYER(Constant)

// A product with a bias and nothing else.
template <class T>
class Weight : public Layer<T> {
  using Layer<T>::y;

 public:
  Weight(const LayerPlan& plan, const Inputs&, Layout& layout) : weight_(plan.parameter("weight")) {
    y = layout.allocate(plan.steps, plan.width);
    layout.work += y.size();
  }

  void forward(const Tile<T>& tile) const override {
    tile.compute(Product<T>(tile.value(y), y.size()).plus(weight_));
  }

  void backward(Tile<T>& tile) const override { bias_grad(tile, weight_, y.flat()); }

 private:
  Parameter weight_;
};
TSENGINE_LAYER(Weight)

}}
