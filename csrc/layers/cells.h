// RNN, GRU and LSTM, with torch's equations and gate order.
#pragma once

#include "layers/recurrent.h"
#include "simd/gates.h"

namespace tsengine { namespace {

template <class T>
class RNN : public Recurrent<T> {
  using Base = Recurrent<T>;
  using Base::h_, Base::x_, Base::units_, Base::activation_, Base::last_only_;

 public:
  RNN(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : Base(plan, inputs, layout, true) {}

  void forward(const Tile<T>& tile) const override {
    for (Index step = 0; step < x_.steps; ++step) {
      T* h = tile.value(h_.after(step));
      Base::compute_gates(tile, step, h, units_, activation_ == Activation::relu);
      apply_tanh_or_sigmoid(activation_, h, units_ * tile.lanes());
    }
    Base::store_final_state(tile, h_);
  }

  void backward(Tile<T>& tile) const override {
    Base::add_final_state_grad(tile, h_);
    const bool fused = last_only_ && activation_ == Activation::relu;
    for (Index step = x_.steps - 1; step >= 0; --step) {
      const Slot h = h_.after(step), previous_state = h_.before(step);
      if (!fused || step == x_.steps - 1)
        activation_backward(activation_, tile.value(h), tile.gradient(h), tile.size(h));
      if (last_only_ && step > 0) {  // all of the earlier step's gradient comes from this one
        tile.compute(Product<T>(tile.gradient(previous_state), units_)
                         .plus(tile.transposed(this->weight_hh_), tile.gradient(h), units_)
                         .through_relu(fused ? tile.value(previous_state) : nullptr));
      } else {
        Base::state_grad(tile, step, h);
      }
    }
    Base::weight_grads(tile, 0, h_.steps, h_.steps);
  }
};
TSENGINE_LAYER(RNN)

template <class T>
class GRU : public Recurrent<T> {
  using Base = Recurrent<T>;
  using Base::h_, Base::x_, Base::units_, Base::at;

 public:
  GRU(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : Base(plan, inputs, layout),
        gates_(Base::scratch(layout, 3 * units_)),
        hidden_new_(Base::scratch(layout, units_)),
        from_state_(Base::gradient_scratch(layout, 3 * units_)) {}

  void forward(const Tile<T>& tile) const override {
    const Index n = units_ * tile.lanes(), third = 2 * units_;
    for (Index step = 0; step < x_.steps; ++step) {
      T *reset_gate = tile.value(at(gates_, step)), *update_gate = reset_gate + n,
        *new_gate = update_gate + n;
      T *hidden_new = tile.value(at(hidden_new_, step)), *h = tile.value(h_.after(step));
      const T* previous_state = tile.value(h_.before(step));

      Base::compute_gates(tile, step, reset_gate, 2 * units_);
      apply<Sigmoid>(reset_gate, reset_gate, 2 * n);
      tile.compute(Product<T>(new_gate, units_)
                       .plus(this->bias_ih_, third)
                       .plus(tile.matrix(this->weight_ih_).from(third), tile.value(x_.step(step)),
                             x_.width));
      tile.compute(
          Product<T>(hidden_new, units_)
              .plus(this->bias_hh_, third)
              .plus(tile.matrix(this->weight_hh_).from(third), Base::previous(tile, step), units_));
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) new_gate[i] += reset_gate[i] * hidden_new[i];
      Base::squash(new_gate, new_gate, n);
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i)
        h[i] = (previous_state[i] - new_gate[i]) * update_gate[i] + new_gate[i];
    }
    Base::store_final_state(tile, h_);
  }

  void backward(Tile<T>& tile) const override {
    const Index n = units_ * tile.lanes();
    Base::add_final_state_grad(tile, h_);
    Base::backward_in_chunks(tile, gates_, from_state_, [&](Index step, Index place) {
      const T *reset_gate = tile.value(gates_.step(step)), *update_gate = reset_gate + n,
              *new_gate = update_gate + n;
      const T *hidden_new = tile.value(hidden_new_.step(step)),
              *previous_state = tile.value(h_.before(step));
      const T* dh = tile.gradient(h_.after(step));
      T *dinput = tile.gradient(gates_.step(place)),
        *dstate = tile.gradient(from_state_.step(place));
      T* dprevious = tile.gradient(h_.before(step));
      Base::with_unsquash([=](auto unsquash) {
        TSENGINE_SIMD
        for (Index i = 0; i < n; ++i) {
          const T dnew = unsquash(dh[i] * (1 - update_gate[i]), new_gate[i]);
          dinput[i] = dstate[i] = dnew * hidden_new[i] * reset_gate[i] * (1 - reset_gate[i]);
          dinput[n + i] = dstate[n + i] =
              dh[i] * (previous_state[i] - new_gate[i]) * update_gate[i] * (1 - update_gate[i]);
          dinput[2 * n + i] = dnew;
          dstate[2 * n + i] = dnew * reset_gate[i];
          dprevious[i] += dh[i] * update_gate[i];
        }
      });
    });
  }

 private:
  Slot gates_;
  Slot hidden_new_;  // h's term in the new gate
  Slot from_state_;  // the gradients of h's terms in all three
};
TSENGINE_LAYER(GRU)

template <class T>
class LSTM : public Recurrent<T> {
  using Base = Recurrent<T>;
  using Base::h_, Base::x_, Base::units_, Base::at;

 public:
  LSTM(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : Base(plan, inputs, layout),
        c_(Base::state_part(inputs, 2, layout, layout.mode.backward, true)),
        gates_(Base::scratch(layout, 4 * units_)),
        tanh_c_(Base::scratch(layout, units_)),
        sums_(layout.mode.backward ? layout.allocate_scratch(1, 4 * units_) : gates_) {
    if (plan.option("return_cell"))
      outputs_ = std::exchange(this->y, layout.allocate(plan.steps, units_));
  }

  void forward(const Tile<T>& tile) const override {
    const Index n = units_ * tile.lanes();
    for (Index step = 0; step < x_.steps; ++step) {
      T *gates = tile.value(at(gates_, step)), *tanh_c = tile.value(at(tanh_c_, step));
      T *c = tile.value(c_.after(step)), *h = tile.value(h_.after(step));
      const LstmStep<T> rows{tile.value(sums_), tile.value(c_.before(step)), c, h, gates, tanh_c};
      Base::compute_gates(tile, step, tile.value(sums_), 4 * units_);
      if (this->activation_ != Activation::tanh) {
        lstm_relu_cell(rows, n);
      } else if (this->backward_) {
        lstm_cell<true>(rows, n);
      } else {
        lstm_cell<false>(rows, n);
      }
    }
    Base::store_final_state(tile, h_);
    Base::store_final_state(tile, c_);
    if (outputs_.size() == 0) return;
    copy(tile.value(outputs_), tile.value(this->y), tile.size(outputs_));
    copy(tile.value(c_.after(x_.steps - 1)), tile.value(this->y.step(outputs_.steps)), n);
  }

  void backward(Tile<T>& tile) const override {
    const Index n = units_ * tile.lanes();
    Base::add_final_state_grad(tile, h_);
    Base::add_final_state_grad(tile, c_);
    if (outputs_.size() > 0) {
      add(tile.gradient(this->y), tile.gradient(outputs_), tile.size(outputs_));
      add(tile.gradient(this->y.step(outputs_.steps)), tile.gradient(c_.after(x_.steps - 1)), n);
    }
    T* const dc_next = tile.gradient(c_.after(x_.steps - 1));  // these rows serve every step
    Base::backward_in_chunks(tile, gates_, gates_, [&](Index step, Index place) {
      const T *input_gate = tile.value(gates_.step(step)), *forget_gate = input_gate + n;
      const T *cell_gate = forget_gate + n, *output_gate = cell_gate + n;
      const T *tanh_c = tile.value(tanh_c_.step(step)),
              *previous_state = tile.value(c_.before(step));
      const T* dh = tile.gradient(h_.after(step));
      T* dgates = tile.gradient(gates_.step(place));
      Base::with_unsquash([=](auto unsquash) {
        TSENGINE_SIMD
        for (Index i = 0; i < n; ++i) {
          const T dc = dc_next[i] + unsquash(dh[i] * output_gate[i], tanh_c[i]);
          dgates[i] = dc * cell_gate[i] * input_gate[i] * (1 - input_gate[i]);
          dgates[n + i] = dc * previous_state[i] * forget_gate[i] * (1 - forget_gate[i]);
          dgates[2 * n + i] = unsquash(dc * input_gate[i], cell_gate[i]);
          dgates[3 * n + i] = dh[i] * tanh_c[i] * output_gate[i] * (1 - output_gate[i]);
          dc_next[i] = dc * forget_gate[i];
        }
      });
    });
    add(dc_next, tile.gradient(c_.initial), n);
  }

 private:
  typename Base::StatePart c_;
  Slot gates_, tanh_c_;
  Slot sums_;     // of one step's gates
  Slot outputs_;  // if y also holds the final c, the steps of h that come before it
};
TSENGINE_LAYER(LSTM)

}}
