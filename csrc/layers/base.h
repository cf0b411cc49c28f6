// The layer interface, and the gradients of an affine map.
#pragma once

#include "simd/activations.h"
#include "simd/elementwise.h"
#include "tile/tile.h"

namespace tsengine { namespace {

// A tanh or a sigmoid takes about as long as this many multiply-adds.
constexpr Index kActivationWork = 10;

using Inputs = std::vector<Slot>;

// A layer is built from (const LayerPlan&, const Inputs&, Layout&), and then shared by all threads.
template <class T>
class Layer {
 public:
  virtual ~Layer() = default;

  // Of several classes for one kind of layer, each says which plans are its own.
  static bool takes(const LayerPlan&) { return true; }

  virtual void forward(const Tile<T>& tile) const = 0;

  // Adds to the gradients of its inputs and weights. It may overwrite its output, and the gradient
  // of that. It runs only if something before its output needs a gradient.
  virtual void backward(Tile<T>&) const {}

  Slot y;
  bool is_view = false;  // y is rows of an input, so there is nothing to run
};

// Layers are numbered as they are compiled. A table that was filled at start-up would run
// instructions that the processor may lack.
template <int Number>
struct Registered {
  template <class T>
  static Layer<T>* build(const LayerPlan&, const Inputs&, Layout&) {
    return nullptr;
  }
};

// After a class, makes it the kernel of the Python layer of its name.
#define TSENGINE_LAYER(Class) TSENGINE_LAYER_FOR(#Class, Class)
#define TSENGINE_LAYER_FOR(name, Class)                                                   \
  template <>                                                                             \
  struct Registered<__COUNTER__> {                                                        \
    template <class T>                                                                    \
    static Layer<T>* build(const LayerPlan& plan, const Inputs& inputs, Layout& layout) { \
      if (plan.kind != std::string_view(name) || !Class<T>::takes(plan)) return nullptr;  \
      return new Class<T>(plan, inputs, layout);                                          \
    }                                                                                     \
  };

template <class T>
Rows<T> value_rows(const Tile<T>& tile, const Slot& slot) {
  return {tile.value(slot), slot.width, slot.width * tile.lanes()};
}

template <class T>
Rows<T> gradient_rows(const Tile<T>& tile, const Slot& slot) {
  return {tile.gradient(slot), slot.width, slot.width * tile.lanes()};
}

// A product's second input, if it has one, is added to its result. Only a forward pass has one.
inline Slot residual_in(const Inputs& inputs) { return inputs.size() > 1 ? inputs[1] : Slot{}; }

template <class T>
TSENGINE_INLINE const T* residual_at(const Tile<T>& tile, const Slot& residual, Index step) {
  return residual.width ? tile.value(residual.step(step)) : nullptr;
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
void bias_grad(Tile<T>& tile, const Parameter& bias, const Slot& y, const Parameter& twin = {}) {
  tile.dweights().add_bias(bias, gradient_rows(tile, y), y.steps, tile.lanes(), twin);
}

}}
