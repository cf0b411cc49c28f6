// A copy, through which no gradient passes.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Detach : public Layer<T> {
  using Layer<T>::y;

 public:
  Detach(const LayerPlan& plan, const Inputs& inputs, Layout& layout) : x_(inputs[0]) {
    y = layout.allocate(plan.steps, plan.width);
    layout.work += y.size();
  }

  void forward(const Tile<T>& tile) const override {
    copy(tile.value(x_), tile.value(y), tile.size(y));
  }

 private:
  Slot x_;
};
TSENGINE_LAYER(Detach)

}}
