// Elman, GRU and LSTM, with torch's equations and gate order.
#pragma once

#include "layers/recurrent.h"

namespace tsengine { namespace {

template <class T>
class Elman : public Recurrent<T> {
  using Base = Recurrent<T>;
  using Base::h_, Base::x_, Base::units_;

 public:
  Elman(const LayerPlan& plan, Slot x, Layout& layout, bool last_only)
      : Base(plan, x, layout, last_only, last_only),
        activation_(activation_named(plan.activation)),
        last_only_(last_only) {}

  void forward(const Tile<T>& tile) const override {
    for (Index step = 0; step < x_.steps; ++step) {
      T* h = tile.value(h_.after(step));
      Base::compute_gates(tile, step, h, units_, activation_ == Activation::relu);
      saturate(activation_, h, units_ * tile.lanes());
    }
    Base::leave_final(tile, h_);
  }

  void backward(Tile<T>& tile) const override {
    Base::pull_from_final(tile, h_);
    const bool fused = last_only_ && activation_ == Activation::relu;
    for (Index step = x_.steps - 1; step >= 0; --step) {
      const Slot h = h_.after(step), old = h_.before(step);
      if (!fused || step == x_.steps - 1)
        pull_back(activation_, tile.value(h), tile.gradient(h), tile.size(h));
      if (last_only_ && step > 0) {  // all of the earlier step's gradient comes from this one
        tile.compute(Product<T>(tile.gradient(old), units_)
                         .plus(tile.transposed(this->weight_hh_), tile.gradient(h), units_)
                         .before_relu(fused ? tile.value(old) : nullptr));
      } else {
        Base::backward_state(tile, step, h_.steps);
      }
    }
    Base::backward_weights(tile, h_.steps, h_.steps);
  }

 private:
  Activation activation_;
  bool last_only_;
};

template <class T>
class Gru : public Recurrent<T> {
  using Base = Recurrent<T>;
  using Base::h_, Base::x_, Base::units_, Base::at;

 public:
  Gru(const LayerPlan& plan, Slot x, Layout& layout, bool last_only)
      : Base(plan, x, layout, last_only),
        gates_(Base::scratch(layout, 3 * units_)),
        from_state_(Base::scratch(layout, (layout.mode.backward ? 3 : 1) * units_)) {}

  void forward(const Tile<T>& tile) const override {
    const Index n = units_ * tile.lanes(), third = 2 * units_;
    for (Index step = 0; step < x_.steps; ++step) {
      T *reset = tile.value(at(gates_, step)), *update = reset + n, *fresh = update + n;
      T *recalled = tile.value(at(from_state_, step)), *h = tile.value(h_.after(step));
      const T* old = tile.value(h_.before(step));

      Base::compute_gates(tile, step, reset, 2 * units_);
      apply<Sigmoid>(reset, reset, 2 * n);
      tile.compute(Product<T>(fresh, units_)
                       .plus(this->bias_ih_, third)
                       .plus(tile.matrix(this->weight_ih_).from(third), tile.value(x_.step(step)),
                             x_.width));
      tile.compute(
          Product<T>(recalled, units_)
              .plus(this->bias_hh_, third)
              .plus(tile.matrix(this->weight_hh_).from(third), Base::previous(tile, step), units_));
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) fresh[i] += reset[i] * recalled[i];
      apply<Tanh>(fresh, fresh, n);
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) h[i] = (old[i] - fresh[i]) * update[i] + fresh[i];
    }
    Base::leave_final(tile, h_);
  }

  void backward(Tile<T>& tile) const override {
    const Index n = units_ * tile.lanes();
    Base::pull_from_final(tile, h_);
    for (Index step = x_.steps - 1; step >= 0; --step) {
      const T *reset = tile.value(gates_.step(step)), *update = reset + n, *fresh = update + n;
      const T *recalled = tile.value(from_state_.step(step)), *old = tile.value(h_.before(step));
      const T* dh = tile.gradient(h_.after(step));
      T *dinput = tile.gradient(gates_.step(step)), *dstate = tile.gradient(from_state_.step(step));
      T* dold = tile.gradient(h_.before(step));
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) {
        const T dfresh = dh[i] * (1 - update[i]) * (1 - fresh[i] * fresh[i]);
        dinput[i] = dstate[i] = dfresh * recalled[i] * reset[i] * (1 - reset[i]);
        dinput[n + i] = dstate[n + i] = dh[i] * (old[i] - fresh[i]) * update[i] * (1 - update[i]);
        dinput[2 * n + i] = dfresh;
        dstate[2 * n + i] = dfresh * reset[i];
        dold[i] += dh[i] * update[i];
      }
      Base::backward_state(tile, step, from_state_);
    }
    Base::backward_weights(tile, gates_, from_state_);
  }

 private:
  Slot gates_;
  Slot from_state_;  // its value is the state's share of the third gate; its gradient, of all three
};

template <class T>
class Lstm : public Recurrent<T> {
  using Base = Recurrent<T>;
  using Base::h_, Base::x_, Base::units_, Base::at;

 public:
  Lstm(const LayerPlan& plan, Slot x, Layout& layout, bool last_only)
      : Base(plan, x, layout, last_only),
        c_(Base::carried(layout, layout.mode.backward, true)),
        gates_(Base::scratch(layout, 4 * units_)),
        squashed_(Base::scratch(layout, units_)) {}

  void forward(const Tile<T>& tile) const override {
    const Index n = units_ * tile.lanes();
    for (Index step = 0; step < x_.steps; ++step) {
      T *admit = tile.value(at(gates_, step)), *forget = admit + n;
      T *candidate = forget + n, *emit = candidate + n, *squashed = tile.value(at(squashed_, step));
      T *c = tile.value(c_.after(step)), *h = tile.value(h_.after(step));
      const T* old = tile.value(c_.before(step));

      Base::compute_gates(tile, step, admit, 4 * units_);
      apply<Sigmoid>(admit, admit, 2 * n);
      apply<Tanh>(candidate, candidate, n);
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) c[i] = forget[i] * old[i] + admit[i] * candidate[i];
      apply<Tanh>(c, squashed, n);
      apply<Sigmoid>(emit, emit, n);
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) h[i] = emit[i] * squashed[i];
    }
    Base::leave_final(tile, h_);
    Base::leave_final(tile, c_);
  }

  void backward(Tile<T>& tile) const override {
    const Index n = units_ * tile.lanes();
    Base::pull_from_final(tile, h_);
    Base::pull_from_final(tile, c_);
    for (Index step = x_.steps - 1; step >= 0; --step) {
      const T *admit = tile.value(gates_.step(step)), *forget = admit + n;
      const T *candidate = forget + n, *emit = candidate + n;
      const T *squashed = tile.value(squashed_.step(step)), *old = tile.value(c_.before(step));
      const T *dh = tile.gradient(h_.after(step)), *dlater = tile.gradient(c_.after(step));
      T *dgates = tile.gradient(gates_.step(step)), *dold = tile.gradient(c_.before(step));
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) {
        const T dc = dlater[i] + dh[i] * emit[i] * (1 - squashed[i] * squashed[i]);
        dgates[i] = dc * candidate[i] * admit[i] * (1 - admit[i]);
        dgates[n + i] = dc * old[i] * forget[i] * (1 - forget[i]);
        dgates[2 * n + i] = dc * admit[i] * (1 - candidate[i] * candidate[i]);
        dgates[3 * n + i] = dh[i] * squashed[i] * emit[i] * (1 - emit[i]);
        dold[i] = dc * forget[i];
      }
      Base::backward_state(tile, step, gates_);
    }
    Base::backward_weights(tile, gates_, gates_);
  }

 private:
  typename Base::Carried c_;
  Slot gates_, squashed_;  // squashed is tanh(c)
};

}}
