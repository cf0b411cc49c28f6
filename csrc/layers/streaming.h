// The earlier steps of a value, kept from one pass of a rollout to later ones.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class RingBuffer : public Layer<T> {
  using Layer<T>::y;

 public:
  RingBuffer(const LayerPlan& plan, const Inputs& inputs, Layout& layout) : x_(inputs[0]) {
    y = layout.allocate_lasting(plan.steps, plan.width);
    layout.work += x_.size();
  }

  void forward(const Tile<T>& tile) const override {
    copy(tile.value(x_), tile.value(y.step(tile.time() % y.steps)), tile.size(x_));
  }

 private:
  Slot x_;
};
TSENGINE_LAYER(RingBuffer)

template <class T>
class Taps : public Layer<T> {
  using Layer<T>::y;

 public:
  Taps(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : ring_(inputs[0]), lag_(plan.option("lag")), stride_(plan.option("stride")) {
    y = layout.allocate(plan.steps, plan.width);
    layout.work += y.size();
  }

  void forward(const Tile<T>& tile) const override {
    Index at = (tile.time() - lag_) % ring_.steps;
    for (Index step = 0; step < y.steps; ++step, at += stride_) {
      if (at >= ring_.steps) at -= ring_.steps;
      copy(tile.value(ring_.step(at)), tile.value(y.step(step)), y.width * tile.lanes());
    }
  }

 private:
  Slot ring_;
  Index lag_, stride_;
};
TSENGINE_LAYER(Taps)

}}
