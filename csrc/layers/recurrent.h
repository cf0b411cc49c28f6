// The time loop that all recurrent layers share. Each cell supplies one step, forward and back.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Recurrent : public Layer<T> {
 public:
  // Without `return_sequences`, nothing reads h's earlier steps, so they need not be kept. The cell
  // then either `overwrites` their gradients, or adds to them.
  Recurrent(const LayerPlan& plan, const Inputs& inputs, Layout& layout, bool overwrites = false)
      : x_(inputs[0]),
        weight_ih_(plan.parameter("weight_ih")),
        weight_hh_(plan.parameter("weight_hh")),
        bias_ih_(plan.optional_parameter("bias_ih")),
        bias_hh_(plan.optional_parameter("bias_hh")),
        units_(weight_hh_.columns),
        activation_(activation_of(plan)),
        backward_(layout.mode.backward),
        last_only_(!plan.option("return_sequences")),
        stores_final_(layout.mode.stateful && inputs.size() == 1),
        starts_from_zero_(!layout.mode.stateful && inputs.size() == 1) {
    layout.save_if_costly(x_.width + units_);
    h_ = state_part(inputs, 1, layout, backward_ || !last_only_, overwrites && last_only_);
    this->y = last_only_ ? h_.after(x_.steps - 1) : h_.steps;
    layout.work += double(x_.steps) * weight_hh_.rows * (x_.width + units_ + kActivationWork);
  }

 protected:
  // One part of the state, through time. Unless all steps are kept, two buffers alternate.
  struct StatePart {
    Slot initial, final, steps;
    Index mask;

    Slot after(Index step) const { return steps.step(step & mask); }
    Slot before(Index step) const { return step > 0 ? after(step - 1) : initial; }
  };

  // It starts as the input of this `number`, or else as its part of the tile's state.
  StatePart state_part(const Inputs& inputs, int number, Layout& layout, bool keep,
                       bool overwritten) const {
    const auto [initial, final] =
        inputs.size() > 1 ? std::pair(inputs[number], Slot{}) : layout.take_state(units_);
    const Index steps = keep ? x_.steps : 2;
    return {initial, final, layout.allocate(steps, units_, overwritten ? steps - 1 : 0),
            keep ? ~Index(0) : 1};
  }

  // The activation in place of which torch has tanh.
  TSENGINE_INLINE void squash(const T* x, T* y, Index count) const {
    if (activation_ == Activation::tanh) return apply<Tanh>(x, y, count);
    TSENGINE_SIMD
    for (Index i = 0; i < count; ++i) y[i] = at_least(T(0), x[i]);
  }

  // Calls f(unsquash), where unsquash(gradient, y) is the gradient of the x that gave y.
  template <class F>
  TSENGINE_INLINE void with_unsquash(F f) const {
    if (activation_ == Activation::tanh)
      return f([](T gradient, T y) { return gradient * (1 - y * y); });
    f([](T gradient, T y) { return y <= 0 ? 0 : gradient; });
  }

  // Scratch rows of a step. They are kept for every step if there is a backward pass, which
  // overwrites their gradients.
  Slot scratch(Layout& layout, Index width) const {
    const Index steps = backward_ ? x_.steps : 1;
    return layout.allocate(steps, width, steps);
  }
  // Rows of which only the gradients are used, by `backward_in_chunks`.
  Slot gradient_scratch(Layout& layout, Index width) const {
    return backward_ ? layout.allocate_scratch(std::min(x_.steps, kChunkTerms), width) : Slot{};
  }
  Slot at(const Slot& scratch, Index step) const { return scratch.step(backward_ ? step : 0); }

  // h before `step`, or null where it is known to be zero.
  const T* previous(const Tile<T>& tile, Index step) const {
    return step > 0 || !starts_from_zero_ ? tile.value(h_.before(step)) : nullptr;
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
    if (!stores_final_) return;
    copy(tile.value(part.after(x_.steps - 1)), tile.value(part.final), tile.size(part.final));
  }

  void add_final_state_grad(const Tile<T>& tile, const StatePart& part) const {
    if (!stores_final_) return;
    add(tile.gradient(part.final), tile.gradient(part.after(x_.steps - 1)), tile.size(part.final));
  }

  // Passes one step's gradient of weight_hh times h on to the step before.
  void state_grad(const Tile<T>& tile, Index step, const Slot& from_state) const {
    if (previous(tile, step)) input_grad(tile, weight_hh_, h_.before(step), from_state);
  }

  // Calls backward_step(step, place) from the last step to the first. It leaves the gradients of
  // the input's and the state's terms in the step `place` of these slots. A chunk of steps at a
  // time goes on to the input and the weights, while they are in the cache.
  template <class BackwardStep>
  void backward_in_chunks(Tile<T>& tile, const Slot& from_input, const Slot& from_state,
                          BackwardStep backward_step) const {
    const Index step_bytes = tile.size(from_input.step(0)) * sizeof(T);
    const Index chunk =
        std::clamp(kChunkBytes / step_bytes, divide_up(kChunkTerms, tile.lanes()), kChunkTerms);
    for (Index end = x_.steps; end > 0; end -= chunk) {
      const Index first = std::max<Index>(0, end - chunk);
      for (Index step = end - 1; step >= first; --step) {
        backward_step(step, step - first);
        state_grad(tile, step, from_state.step(step - first));
      }
      weight_grads(tile, first, from_input.steps_from(0, end - first),
                   from_state.steps_from(0, end - first));
    }
  }

  // The gradients of the input and of all the weights, for some steps from `first` on.
  void weight_grads(Tile<T>& tile, Index first, const Slot& from_input,
                    const Slot& from_state) const {
    const bool alike = tile.gradient(from_input) == tile.gradient(from_state);  // but in a GRU
    bias_grad(tile, bias_ih_, from_input, alike ? bias_hh_ : Parameter{});
    if (!alike) bias_grad(tile, bias_hh_, from_state);
    backward_linear(tile, weight_ih_, x_.steps_from(first, from_input.steps), from_input);
    const auto add_steps = [&](Index from, Index count) {
      tile.dweights().add_matrix(weight_hh_, 0, gradient_rows(tile, from_state.step(from)),
                                 value_rows(tile, h_.before(first + from)), count, tile.lanes());
    };
    if (first > 0) return add_steps(0, from_state.steps);
    if (!starts_from_zero_) add_steps(0, 1);  // the initial state lies apart
    add_steps(1, from_state.steps - 1);
  }

  // A chunk's gradients take a part of the smallest L2 cache, if that leaves sums long enough.
  static constexpr Index kChunkBytes = 96 << 10, kChunkTerms = 96;

  Slot x_;
  Parameter weight_ih_, weight_hh_, bias_ih_, bias_hh_;
  Index units_;
  Activation activation_;
  bool backward_, last_only_, stores_final_, starts_from_zero_;
  StatePart h_;
};

}}
