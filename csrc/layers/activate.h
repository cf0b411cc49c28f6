// Activations as layers: any by itself, and those whose derivative needs their input.
#pragma once

#include "layers/base.h"
#include "simd/normal.h"

namespace tsengine { namespace {

// ReLU, tanh or sigmoid.
template <class T>
class Activate : public Layer<T> {
  using Layer<T>::y;

 public:
  Activate(const LayerPlan& plan, Slot x, Layout& layout)
      : x_(x), activation_(activation_named(plan.activation)) {
    y = layout.allocate(x.steps, x.width);
    layout.work += kActivationWork * y.size();
  }

  void forward(const Tile<T>& tile) const override {
    const T* x = tile.value(x_);
    T* out = tile.value(y);
    const Index n = tile.size(y);
    const T floor = activation_ == Activation::relu ? 0 : -std::numeric_limits<T>::infinity();
    TSENGINE_SIMD
    for (Index i = 0; i < n; ++i) out[i] = at_least(floor, x[i]);
    apply_tanh_or_sigmoid(activation_, out, n);
  }

  void backward(Tile<T>& tile) const override {
    activation_backward(activation_, tile.value(y), tile.gradient(y), tile.size(y));
    add(tile.gradient(y), tile.gradient(x_), tile.size(y));
  }

 private:
  Slot x_;
  Activation activation_;
};

// y = x * gate(x): leaky ReLU, SiLU and both forms of GELU.
template <class T>
class GatedActivation : public Layer<T> {
  using Layer<T>::y;
  enum class Gate { leaky_relu, silu, gelu, gelu_tanh };
  // The tanh form's gate is sigmoid(x * (kLinear + kCubic * x^2)).
  static constexpr T kLinear = 4 * kInvSqrt2Pi, kCubic = 4 * kInvSqrt2Pi * 0.044715;

 public:
  static std::optional<Gate> gate_named(const std::string& name) {
    if (name == "leaky_relu") return Gate::leaky_relu;
    if (name == "silu") return Gate::silu;
    if (name == "gelu") return Gate::gelu;
    if (name == "gelu_tanh") return Gate::gelu_tanh;
    return std::nullopt;
  }

  GatedActivation(const LayerPlan& plan, Slot x, Layout& layout)
      : x_(x), kind_(*gate_named(plan.activation)), slope_(plan.option("slope")) {
    y = layout.allocate(x.steps, x.width);
    gate_ = layout.mode.backward ? layout.allocate(x.steps, x.width) : y;
    layout.work += kActivationWork * y.size();
  }

  void forward(const Tile<T>& tile) const override {
    const T *x = tile.value(x_), slope = slope_;
    T *gate = tile.value(gate_), *out = tile.value(y);
    const Index n = tile.size(y);
    if (kind_ == Gate::leaky_relu) {
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) gate[i] = x[i] > 0 ? 1 : slope;
    } else if (kind_ == Gate::silu) {
      apply<Sigmoid>(x, gate, n);
    } else if (kind_ == Gate::gelu) {
      normal_distribution(x, gate, n);
    } else {
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) gate[i] = x[i] * (kLinear + kCubic * x[i] * x[i]);
      apply<Sigmoid>(gate, gate, n);
    }
    TSENGINE_SIMD
    for (Index i = 0; i < n; ++i) out[i] = x[i] * gate[i];
  }

  void backward(Tile<T>& tile) const override {
    const T *x = tile.value(x_), *gate = tile.value(gate_), *dy = tile.gradient(y);
    T *dx = tile.gradient(x_), *slope = tile.gradient(gate_);  // unused rows, for gate'(x)
    const Index n = tile.size(y);
    if (kind_ == Gate::leaky_relu) {
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) dx[i] += dy[i] * gate[i];
      return;
    }
    if (kind_ == Gate::gelu) {
      normal_density(x, slope, n);
    } else {
      const T linear = kind_ == Gate::silu ? 1 : kLinear,
              square = kind_ == Gate::silu ? 0 : 3 * kCubic;
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i)
        slope[i] = gate[i] * (1 - gate[i]) * (linear + square * x[i] * x[i]);
    }
    TSENGINE_SIMD
    for (Index i = 0; i < n; ++i) dx[i] += dy[i] * (gate[i] + x[i] * slope[i]);
  }

 private:
  Slot x_, gate_;
  Gate kind_;
  T slope_;
};

}}
