// Activations that multiply their input by a gate.
#pragma once

#include "layers/base.h"
#include "simd/normal.h"

namespace tsengine { namespace {

// y = x * gate(x): leaky ReLU, SiLU and both forms of GELU.
template <class T>
class GatedActivation : public Layer<T> {
  using Layer<T>::y;
  enum class Gate { leaky_relu, silu, gelu, gelu_tanh };
  static constexpr const char* kNames[] = {"leaky_relu", "silu", "gelu", "gelu_tanh"};
  // The tanh form's gate is sigmoid(x * (kLinear + kCubic * x^2)).
  static constexpr T kLinear = 4 * kInvSqrt2Pi, kCubic = 4 * kInvSqrt2Pi * 0.044715;

 public:
  static bool takes(const LayerPlan& plan) {
    return std::count(std::begin(kNames), std::end(kNames), plan.word("activation"));
  }

  GatedActivation(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : x_(inputs[0]),
        kind_(plan.choice<Gate>("activation", kNames)),
        slope_(plan.option("slope")) {
    y = layout.allocate(plan.steps, plan.width);
    gate_ = layout.mode.backward ? layout.allocate(plan.steps, plan.width) : y;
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
TSENGINE_LAYER_FOR("Activate", GatedActivation)

}}
