// The layer interface, and the gradients of an affine map.
#pragma once

#include "simd/activations.h"
#include "simd/elementwise.h"
#include "tile/tile.h"

namespace tsengine { namespace {

// A tanh or a sigmoid takes about as long as this many multiply-adds.
constexpr Index kActivationWork = 10;

// A layer is built from (const LayerPlan&, Slot x, Layout&), and then shared by all threads.
template <class T>
class Layer {
 public:
  virtual ~Layer() = default;

  virtual void forward(const Tile<T>& tile) const = 0;

  // Adds to the gradients of its inputs and weights. It may overwrite that of its output.
  virtual void backward(Tile<T>& tile) const = 0;

  Slot y;
};

template <class T>
Rows<T> value_rows(const Tile<T>& tile, const Slot& slot) {
  return {tile.value(slot), slot.width, slot.width * tile.lanes()};
}

template <class T>
Rows<T> gradient_rows(const Tile<T>& tile, const Slot& slot) {
  return {tile.gradient(slot), slot.width, slot.width * tile.lanes()};
}

// Adds to the gradient of x for y = weight[:, column:] x, on one step.
template <class T>
void input_grad(const Tile<T>& tile, const Parameter& weight, const Slot& x, const Slot& y,
                Index column = 0) {
  if (!tile.requires_grad(x)) return;
  tile.compute(Product<T>(tile.gradient(x), x.width)
                   .plus(tile.transposed(weight, column), tile.gradient(y), y.width)
                   .added_to_y());
}

// The backward pass of y = weight x, on each step of both.
template <class T>
void backward_linear(Tile<T>& tile, const Parameter& weight, const Slot& x, const Slot& y) {
  for (Index step = 0; step < y.steps; ++step) input_grad(tile, weight, x.step(step), y.step(step));
  tile.dweights().add_matrix(weight, 0, gradient_rows(tile, y), value_rows(tile, x), y.steps,
                             tile.lanes());
}

template <class T>
void bias_grad(Tile<T>& tile, const Parameter& bias, const Slot& y) {
  tile.dweights().add_bias(bias, gradient_rows(tile, y), y.steps, tile.lanes());
}

}}
