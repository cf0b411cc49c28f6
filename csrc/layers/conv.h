// Convolution, activation and average pooling. A filter lies as [tap][channel], like the steps
// under it, so each position is one dense product. Padded taps are left out of that product, and
// the positions that pooling discards are never computed.
#pragma once

#include "layers/layer.h"

namespace tsengine { namespace {

template <class T>
class Conv1d : public Layer<T> {
  using Layer<T>::y;

 public:
  Conv1d(const LayerPlan& plan, Slot x, Layout& layout)
      : x_(x),
        weight_(plan.parameter("weight")),
        bias_(plan.parameter("bias")),
        activation_(activation_named(plan.activation)),
        kernel_(plan.option("kernel")),
        padding_(plan.option("padding")),
        pool_(plan.option("pool")) {
    y = layout.allocate((x.steps + 2 * padding_ - kernel_ + 1) / pool_, weight_.rows);
    const bool saturates = activation_ == Activation::tanh || activation_ == Activation::sigmoid;
    pools_in_product_ = pool_ > 1 && !saturates && !layout.mode.backward;
    unpooled_ = pool_ == 1 || pools_in_product_ ? y : layout.allocate(y.steps * pool_, y.width);
    layout.work += double(y.size()) * pool_ * std::min(kernel_, x.steps) * x.width;
  }

  void forward(const Tile<T>& tile) const override {
    const T share = T(1) / pool_;
    for (Index step = 0, position = 0; step < y.steps; ++step) {
      for (Index member = 0; member < pool_; ++member, ++position) {
        const Taps taps = taps_at(position);
        const Slot to = pools_in_product_ ? y.step(step) : unpooled_.step(position);
        Product<T> product(tile.value(to), y.width);
        product.plus(bias_)
            .plus(tile.matrix(weight_).from(0, taps.column), tile.value(taps.x), taps.x.width)
            .rectified(activation_ == Activation::relu);
        tile.compute(pools_in_product_ ? product.times(share, member > 0) : product);
      }
    }
    if (pools_in_product_) return;
    saturate(activation_, tile.value(unpooled_), tile.size(unpooled_));
    if (pool_ == 1) return;
    std::fill_n(tile.value(y), tile.size(y), T(0));
    for (Index position = 0; position < unpooled_.steps; ++position) {
      const Slot to = y.step(position / pool_);
      add_scaled(tile.value(unpooled_.step(position)), share, tile.value(to), tile.size(to));
    }
  }

  void backward(Tile<T>& tile) const override {
    for (Index position = 0; position < unpooled_.steps; ++position) {
      const Slot out = unpooled_.step(position);
      if (pool_ > 1) {
        const T* dy = tile.gradient(y.step(position / pool_));
        add_scaled(dy, T(1) / pool_, tile.gradient(out), tile.size(out));
      }
      pull_back(activation_, tile.value(out), tile.gradient(out), tile.size(out));
      const Taps taps = taps_at(position);
      backward_linear(tile, tile.matrix(weight_).from(0, taps.column), taps.x, out);
    }
    backward_bias(tile, bias_, unpooled_);
  }

 private:
  struct Taps {
    Slot x;        // the steps under the filter, flat
    Index column;  // where they start in the filter
  };

  Taps taps_at(Index position) const {
    const Index start = position - padding_;
    const Index first = std::clamp<Index>(start, 0, x_.steps);
    Slot under = x_.step(first);
    under.steps = std::clamp<Index>(start + kernel_, 0, x_.steps) - first;
    return {under.flat(), (first - start) * x_.width};
  }

  Slot x_, unpooled_;
  Parameter weight_, bias_;
  Activation activation_;
  Index kernel_, padding_, pool_;
  bool pools_in_product_;
};

}}
