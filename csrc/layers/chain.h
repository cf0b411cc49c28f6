// The layers of a plan, built and laid out. A new kind of layer needs one line in `append`.
#pragma once

#include "layers/activate.h"
#include "layers/cells.h"
#include "layers/conv.h"
#include "layers/dense.h"
#include "layers/pooling.h"
#include "layers/reductions.h"
#include "layers/scaling.h"
#include "layers/skips.h"

namespace tsengine { namespace {

template <class T>
class Chain {
 public:
  Chain(const ChainPlan& plan, Mode mode) : layout(plan, mode), output(layout.input) {
    for (std::size_t i = 0; i < plan.layers.size(); ++i) {
      const bool last_only = i + 1 < plan.layers.size() && plan.layers[i + 1].kind == "Last";
      output = append(plan.layers[i], output, last_only);
    }
    layout.work += layout.input.size() + output.size();
  }

  void forward(const Tile<T>& tile) const { run(tile, layers_.size()); }

  // Runs only up to the last recurrent layer.
  void advance_state(const Tile<T>& tile) const { run(tile, through_state_); }

  void backward(Tile<T>& tile) const {
    for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer) (*layer)->backward(tile);
  }

  Layout layout;
  Slot output;

 private:
  TSENGINE_INLINE void run(const Tile<T>& tile, std::size_t count) const {
    // Unrolled, each call has one target. Some VMs mispredict calls with several targets.
#pragma GCC unroll 8
    for (std::size_t i = 0; i < count; ++i) layers_[i]->forward(tile);
  }

  Slot append(const LayerPlan& plan, Slot x, bool last_only) {
    const std::string& kind = plan.kind;
    if (kind == "Dense") return build<Dense<T>>(plan, x);
    if (kind == "Conv1d") return build<Conv1d<T>>(plan, x);
    if (kind == "Activate") {
      return GatedActivation<T>::gate_named(plan.activation) ? build<GatedActivation<T>>(plan, x)
                                                             : build<Activate<T>>(plan, x);
    }
    if (kind == "MaxPool") return build<MaxPool<T>>(plan, x);
    if (kind == "AvgPool") return build<AvgPool<T>>(plan, x);
    if (kind == "RNN") return build<RNN<T>>(plan, x, last_only);
    if (kind == "GRU") return build<GRU<T>>(plan, x, last_only);
    if (kind == "LSTM") return build<LSTM<T>>(plan, x, last_only);
    if (kind == "Last") return x.step(x.steps - 1);
    if (kind == "Mean") return build<Mean<T>>(plan, x);
    if (kind == "Flatten") {
      const bool reorders = plan.option("channels_first") != 0 && x.steps > 1 && x.width > 1;
      return reorders ? build<FlattenChannelsFirst<T>>(plan, x) : x.flat();
    }
    if (kind == "Scale") return build<Scale<T>>(plan, x);
    if (kind == "Normalize") return build<Normalize<T>>(plan, x);
    if (kind == "Unscale" || kind == "Denormalize") return build<Inverse<T>>(plan, x);
    if (kind == "Skip") return build<Skip<T>>(plan, x);
    if (kind == "LinearSkip") return build<LinearSkip<T>>(plan, x);
    throw std::invalid_argument("the C++ kernels have no layer " + kind);
  }

  template <class Kind, class... Options>
  Slot build(const LayerPlan& plan, Slot x, Options... options) {
    layers_.emplace_back(new Kind(plan, x, layout, options...));
    if constexpr (std::is_base_of_v<Recurrent<T>, Kind>) through_state_ = layers_.size();
    return layers_.back()->y;
  }

  std::vector<std::unique_ptr<Layer<T>>> layers_;
  std::size_t through_state_ = 0;
};

}}
