// The time loop that all recurrent layers share. Each cell supplies one step, forward and back.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Recurrent : public Layer<T> {
 public:
  // With `last_only`, nothing reads the output's earlier steps, so they need not be kept.
  // The cell `overwrites` their gradients, or else adds to them.
  Recurrent(const LayerPlan& plan, Slot x, Layout& layout, bool last_only, bool overwrites = false)
      : x_(x),
        weight_ih_(plan.parameter("weight_ih")),
        weight_hh_(plan.parameter("weight_hh")),
        bias_ih_(plan.optional_parameter("bias_ih")),
        bias_hh_(plan.optional_parameter("bias_hh")),
        units_(weight_hh_.columns),
        mode_(layout.mode) {
    h_ = state_part(layout, mode_.backward || !last_only, overwrites);
    this->y = last_only ? h_.after(x.steps - 1) : h_.steps;
    layout.work += double(x.steps) * weight_hh_.rows * (x.width + units_ + kActivationWork);
  }

 protected:
  // One part of the state, through time. Unless all steps are kept, two buffers alternate.
  struct StatePart {
    Slot initial, final, steps;
    Index mask;

    Slot after(Index step) const { return steps.step(step & mask); }
    Slot before(Index step) const { return step > 0 ? after(step - 1) : initial; }
  };

  StatePart state_part(Layout& layout, bool keep, bool overwritten) const {
    const auto [initial, final] = layout.take_state(units_);
    const Index steps = keep ? x_.steps : 2;
    return {initial, final, layout.allocate(steps, units_, overwritten ? steps - 1 : 0),
            keep ? ~Index(0) : 1};
  }

  // Scratch rows of a step. They are kept for every step if there is a backward pass, which
  // overwrites their gradients.
  Slot scratch(Layout& layout, Index width) const {
    const Index steps = mode_.backward ? x_.steps : 1;
    return layout.allocate(steps, width, steps);
  }
  Slot at(const Slot& scratch, Index step) const { return scratch.step(mode_.backward ? step : 0); }

  // h before `step`, or null where it is known to be zero.
  const T* previous(const Tile<T>& tile, Index step) const {
    return step > 0 || mode_.stateful ? tile.value(h_.before(step)) : nullptr;
  }

  // The first `rows` gates, from both the input and the state.
  TSENGINE_INLINE void compute_gates(const Tile<T>& tile, Index step, T* gates, Index rows,
                                     bool relu = false) const {
    tile.compute(Product<T>(gates, rows)
                     .plus(bias_ih_)
                     .plus(bias_hh_)
                     .plus(tile.matrix(weight_ih_), tile.value(x_.step(step)), x_.width)
                     .plus(tile.matrix(weight_hh_), previous(tile, step), units_)
                     .with_relu(relu));
  }

  void store_final_state(const Tile<T>& tile, const StatePart& part) const {
    if (!mode_.stateful) return;
    copy(tile.value(part.after(x_.steps - 1)), tile.value(part.final), tile.size(part.final));
  }

  void add_final_state_grad(const Tile<T>& tile, const StatePart& part) const {
    if (!mode_.stateful) return;
    add(tile.gradient(part.final), tile.gradient(part.after(x_.steps - 1)), tile.size(part.final));
  }

  // Passes one step's gradient of weight_hh times h on to the step before.
  void state_grad(const Tile<T>& tile, Index step, const Slot& from_state) const {
    if (previous(tile, step)) input_grad(tile, weight_hh_, h_.before(step), from_state.step(step));
  }

  // After the time loop: the gradients of the input and of all the weights.
  void weight_grads(Tile<T>& tile, const Slot& from_input, const Slot& from_state) const {
    bias_grad(tile, bias_ih_, from_input);
    bias_grad(tile, bias_hh_, from_state);
    backward_linear(tile, weight_ih_, x_, from_input);
    const auto add_steps = [&](Index first, Index count) {
      tile.dweights().add_matrix(weight_hh_, 0, gradient_rows(tile, from_state.step(first)),
                                 value_rows(tile, h_.before(first)), count, tile.lanes());
    };
    if (mode_.stateful) add_steps(0, 1);
    add_steps(1, x_.steps - 1);
  }

  Slot x_;
  Parameter weight_ih_, weight_hh_, bias_ih_, bias_hh_;
  Index units_;
  Mode mode_;
  StatePart h_;
};

}}
