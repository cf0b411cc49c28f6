#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Dense : public Layer<T> {
  using Layer<T>::y;

 public:
  Dense(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : x_(inputs[0]),
        residual_(residual_in(inputs)),
        weight_(plan.parameter("weight")),
        bias_(plan.optional_parameter("bias")),
        activation_(activation_of(plan)) {
    layout.save_if_costly(x_.width);
    y = layout.allocate(plan.steps, plan.width);
    layout.work += double(y.size()) * x_.width;
  }

  void forward(const Tile<T>& tile) const override {
    if (y.steps == 1) {
      forward_step(tile, 0);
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
  TSENGINE_INLINE void forward_step(const Tile<T>& tile, Index step) const {
    tile.compute(Product<T>(tile.value(y.step(step)), y.width)
                     .plus(bias_)
                     .plus(tile.matrix(weight_), tile.value(x_.step(step)), x_.width, x_.stride)
                     .with_relu(activation_ == Activation::relu)
                     .added_to(residual_at(tile, residual_, step), residual_.stride));
  }

  TSENGINE_NOINLINE void forward_steps(const Tile<T>& tile) const {
    for (Index step = 0; step < y.steps; ++step) forward_step(tile, step);
  }

  Slot x_, residual_;
  Parameter weight_, bias_;
  Activation activation_;
};
TSENGINE_LAYER(Dense)

template <class T>
class DenseWithHead : public Layer<T> {
  using Layer<T>::y;

 public:
  DenseWithHead(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : x_(inputs[0]),
        product_{plan.parameter("weight"),
                 plan.optional_parameter("bias"),
                 plan.parameter("head_weight"),
                 plan.optional_parameter("head_bias"),
                 nullptr,
                 nullptr} {
    if (x_.width > kNarrow || product_.weight.rows > kChunk)
      throw std::invalid_argument("a layer is too wide to be fused with its head");
    y = layout.allocate(plan.steps, 1);
    layout.work += double(y.steps) * product_.weight.rows * (x_.width + 1);
  }

  void forward(const Tile<T>& tile) const override {
    ProductWithHead<T> product = product_;
    for (Index step = 0; step < y.steps; ++step) {
      product.x = tile.value(x_.step(step)), product.y = tile.value(y.step(step));
      tile.compute(product);
    }
  }

 private:
  Slot x_;
  ProductWithHead<T> product_;
};
TSENGINE_LAYER(DenseWithHead)

}}
