#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Dense : public Layer<T> {
  using Layer<T>::y;

 public:
  Dense(const LayerPlan& plan, Slot x, Layout& layout)
      : x_(x),
        weight_(plan.parameter("weight")),
        bias_(plan.optional_parameter("bias")),
        activation_(activation_named(plan.activation)) {
    y = layout.allocate(x.steps, weight_.rows);
    layout.work += double(y.size()) * x.width;
  }

  void forward(const Tile<T>& tile) const override {
    if (y.steps == 1) {
      forward_step(tile, x_, y);
    } else {
      forward_steps(tile);
    }
    apply_tanh_or_sigmoid(activation_, tile.value(y), tile.size(y));
  }

  void backward(Tile<T>& tile) const override {
    activation_backward(activation_, tile.value(y), tile.gradient(y), tile.size(y));
    bias_grad(tile, bias_, y);
    backward_linear(tile, weight_, x_, y);
  }

 private:
  TSENGINE_INLINE void forward_step(const Tile<T>& tile, const Slot& in, const Slot& out) const {
    tile.compute(Product<T>(tile.value(out), out.width)
                     .plus(bias_)
                     .plus(tile.matrix(weight_), tile.value(in), in.width)
                     .with_relu(activation_ == Activation::relu));
  }

  TSENGINE_NOINLINE void forward_steps(const Tile<T>& tile) const {
    for (Index step = 0; step < y.steps; ++step) forward_step(tile, x_.step(step), y.step(step));
  }

  Slot x_;
  Parameter weight_, bias_;
  Activation activation_;
};

}}
