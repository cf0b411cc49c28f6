// Convolution, activation and average pooling. A filter lies as [tap][channel], like the steps
// under it, so each position is one dense product. Padded taps are left out of that product, and
// the positions that pooling discards are never computed.
#pragma once

#include "layers/sliding.h"

namespace tsengine { namespace {

template <class T>
class Conv1d : public Layer<T> {
  using Layer<T>::y;

 public:
  Conv1d(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : x_(inputs[0]),
        residual_(residual_in(inputs)),
        weight_(plan.parameter("weight")),
        bias_(plan.optional_parameter("bias")),
        activation_(activation_of(plan)),
        sliding_(plan, plan.option("kernel"), plan.option("dilation"), x_.steps),
        pool_(plan.option("pool")) {
    const Index terms = std::min(sliding_.size, x_.steps) * x_.width;
    layout.save_if_costly(terms);
    y = layout.allocate(plan.steps, plan.width);
    const Index apart = sliding_.dilation > 1 ? sliding_.size : 0;
    gathered_ = layout.allocate(apart, x_.width, apart);
    const bool saturates = activation_ == Activation::tanh || activation_ == Activation::sigmoid;
    pools_in_product_ = pool_ > 1 && !saturates && !layout.mode.backward;
    unpooled_ = pool_ == 1 || pools_in_product_ ? y : layout.allocate(y.steps * pool_, y.width);
    layout.work += double(y.size()) * pool_ * terms;
  }

  void forward(const Tile<T>& tile) const override {
    const T weight = T(1) / pool_;
    for (Index step = 0, position = 0; step < y.steps; ++step) {
      for (Index member = 0; member < pool_; ++member, ++position) {
        const Patch patch = patch_at(tile, position);
        const Slot to = pools_in_product_ ? y.step(step) : unpooled_.step(position);
        Product<T> product(tile.value(to), y.width);
        product.plus(bias_)
            .plus(tile.matrix(weight_).from(0, patch.column), tile.value(patch.x), patch.x.width)
            .with_relu(activation_ == Activation::relu);
        tile.compute(pools_in_product_ ? product.times(weight, member > 0)
                                       : product.added_to(residual_at(tile, residual_, step)));
      }
    }
    if (pools_in_product_) return;
    apply_tanh_or_sigmoid(activation_, tile.value(unpooled_), tile.size(unpooled_));
    if (pool_ == 1) return;
    std::fill_n(tile.value(y), tile.size(y), T(0));
    for (Index position = 0; position < unpooled_.steps; ++position) {
      const Slot to = y.step(position / pool_);
      add_scaled(tile.value(unpooled_.step(position)), weight, tile.value(to), tile.size(to));
    }
  }

  void backward(Tile<T>& tile) const override {
    for (Index position = 0, run = 0; position < unpooled_.steps; ++position) {
      const Slot out = unpooled_.step(position);
      if (pool_ > 1) {
        const T weight = T(1) / pool_;
        const T* dy = tile.gradient(y.step(position / pool_));
        map(dy, tile.gradient(out), tile.size(out),
            [=](auto gradient) { return weight * gradient; });
      }
      activation_backward(activation_, tile.value(out), tile.gradient(out), tile.size(out));
      if (sliding_.dilation > 1) continue;
      const Patch patch = patch_at(tile, position);
      input_grad(tile, weight_, patch.x, out, patch.column);
      // Positions that use the whole filter share one pass over its gradient.
      if (++run; is_whole(position) && is_whole(position + 1)) continue;
      const Index hop = sliding_.stride * x_.width * tile.lanes();
      const Rows<T> under{tile.value(patch.x) - (run - 1) * hop, patch.x.width, hop};
      const Rows<T> dy = gradient_rows(tile, unpooled_.step(position + 1 - run));
      tile.dweights().add_matrix(weight_, patch.column, dy, under, std::exchange(run, 0),
                                 tile.lanes());
    }
    for (Index tap = 0; sliding_.dilation > 1 && tap < sliding_.size; ++tap)
      backward_tap(tile, tap);
    bias_grad(tile, bias_, unpooled_);
  }

 private:
  struct Patch {
    Slot x;        // the steps under the filter, flat
    Index column;  // where they start in the filter
  };

  // The steps under a dilated filter are not contiguous, so they are first copied side by side.
  TSENGINE_INLINE Patch patch_at(const Tile<T>& tile, Index position) const {
    const RealTaps taps = sliding_.at(position);
    Slot under = sliding_.dilation > 1 ? gathered_ : x_.step(taps.step);
    under.steps = taps.count;
    for (Index tap = 0; sliding_.dilation > 1 && tap < taps.count; ++tap) {
      const Slot in = x_.step(taps.step + tap * sliding_.dilation);
      copy(tile.value(in), tile.value(gathered_.step(tap)), tile.size(in));
    }
    return {under.flat(), taps.first * x_.width};
  }

  bool is_whole(Index position) const {
    return position < unpooled_.steps && sliding_.at(position).count == sliding_.size;
  }

  // One tap of a dilated filter, at all the positions where it is not on padding.
  void backward_tap(Tile<T>& tile, Index tap) const {
    const Index stride = sliding_.stride, start = tap * sliding_.dilation - sliding_.before;
    const Index first = divide_up(std::max<Index>(0, -start), stride);
    const Index end = std::min(unpooled_.steps, divide_up(x_.steps - start, stride));
    if (first >= end) return;
    for (Index position = first; position < end; ++position) {
      input_grad(tile, weight_, x_.step(start + position * stride), unpooled_.step(position),
                 tap * x_.width);
    }
    const Rows<T> under{tile.value(x_.step(start + first * stride)), x_.width,
                        stride * x_.width * tile.lanes()};
    tile.dweights().add_matrix(weight_, tap * x_.width, gradient_rows(tile, unpooled_.step(first)),
                               under, end - first, tile.lanes());
  }

  Slot x_, residual_, unpooled_, gathered_;
  Parameter weight_, bias_;
  Activation activation_;
  Sliding sliding_;
  Index pool_;
  bool pools_in_product_;
};
TSENGINE_LAYER(Conv1d)

}}
