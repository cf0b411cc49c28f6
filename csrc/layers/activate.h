// Functions of one value. gated.h has those that multiply their input by a gate.
#pragma once

#include "layers/gated.h"
#include "simd/logarithm.h"

namespace tsengine { namespace {

template <class T>
class Activate : public Layer<T> {
  using Layer<T>::y;
  // clang-format off
  enum class Function {
      relu, tanh, sigmoid, elu, selu, softplus, abs, square, sqrt, reciprocal, exp, log, sin, cos,
      trunc};
  static constexpr const char* kNames[] = {
      "relu", "tanh", "sigmoid", "elu", "selu", "softplus", "abs", "square", "sqrt", "reciprocal",
      "exp", "log", "sin", "cos", "trunc"};
  // clang-format on
  static constexpr double kSeluAlpha = 1.6732632423543772848, kSeluScale = 1.0507009873554804934;
  static constexpr T kSoftplusLinear = 20;  // from here on, torch's softplus is its input

 public:
  static bool takes(const LayerPlan& plan) { return !GatedActivation<T>::takes(plan); }

  Activate(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : x_(inputs[0]),
        function_(plan.choice<Function>("activation", kNames)),
        above_(function_ == Function::selu ? kSeluScale : 1),
        below_(function_ == Function::selu ? kSeluScale * kSeluAlpha : plan.option("slope")) {
    y = layout.allocate(plan.steps, plan.width);
    layout.work += kActivationWork * y.size();
  }

  void forward(const Tile<T>& tile) const override {
    const T *x = tile.value(x_), above = above_, below = below_;
    T* out = tile.value(y);
    const Index n = tile.size(y);
    const auto give = [=](auto result) {
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) out[i] = result(x[i], out[i]);
    };
    switch (function_) {
      case Function::relu:
        return give([](T x, T) { return at_least(T(0), x); });
      case Function::tanh:
        return apply<Tanh>(x, out, n);
      case Function::sigmoid:
        return apply<Sigmoid>(x, out, n);
      case Function::elu:
      case Function::selu:
        apply<ExpMinusOneBelowZero>(x, out, n);
        return give([=](T x, T rest) { return x > 0 ? above * x : below * rest; });
      case Function::softplus:
        give([](T x, T) { return std::abs(x); });
        apply<ExpOfNegative>(out, out, n);
        return give([](T x, T power) {
          return x > kSoftplusLinear ? x : at_least(T(0), x) + log_of_one_plus(power);
        });
      case Function::abs:
        return give([](T x, T) { return std::abs(x); });
      case Function::square:
        return give([](T x, T) { return x * x; });
      case Function::sqrt:
        return give([](T x, T) { return std::sqrt(x); });
      case Function::reciprocal:
        return give([](T x, T) { return 1 / x; });
      case Function::exp:
        return apply<Exp>(x, out, n);
      case Function::log:
        return give([](T x, T) { return log_of_any(x); });
      case Function::sin:
        return give([](T x, T) { return std::sin(x); });
      case Function::cos:
        return give([](T x, T) { return std::cos(x); });
      case Function::trunc:
        return give([](T x, T) { return std::trunc(x); });
    }
  }

  void backward(Tile<T>& tile) const override {
    const T *x = tile.value(x_), *dy = tile.gradient(y), above = above_, below = below_;
    T *out = tile.value(y), *dx = tile.gradient(x_);
    const Index n = tile.size(y);
    const auto add = [=](auto gradient) {
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) dx[i] += gradient(dy[i], x[i], out[i]);
    };
    switch (function_) {
      case Function::relu:
        return add([](T dy, T, T y) { return y <= 0 ? 0 : dy; });
      case Function::tanh:
        return add([](T dy, T, T y) { return dy * (1 - y * y); });
      case Function::sigmoid:
        return add([](T dy, T, T y) { return dy * (y * (1 - y)); });
      case Function::elu:
      case Function::selu:
        return add([=](T dy, T x, T y) { return dy * (x <= 0 ? y + below : above); });
      case Function::softplus:
        apply<Sigmoid>(x, out, n);  // nothing reads the output any more
        return add([](T dy, T x, T slope) { return x > kSoftplusLinear ? dy : dy * slope; });
      case Function::abs:
        return add([](T dy, T x, T) { return x > 0 ? dy : x < 0 ? -dy : 0; });
      case Function::square:
        return add([](T dy, T x, T) { return 2 * dy * x; });
      case Function::sqrt:
        return add([](T dy, T, T y) { return dy / (2 * y); });
      case Function::reciprocal:
        return add([](T dy, T, T y) { return -dy * y * y; });
      case Function::exp:
        return add([](T dy, T, T y) { return dy * y; });
      case Function::log:
        return add([](T dy, T x, T) { return dy / x; });
      case Function::sin:
        return add([](T dy, T x, T) { return dy * std::cos(x); });
      case Function::cos:
        return add([](T dy, T x, T) { return -dy * std::sin(x); });
      case Function::trunc:
        return;
    }
  }

 private:
  Slot x_;
  Function function_;
  T above_, below_;  // the factors of ELU and SELU, on either side of zero
};
TSENGINE_LAYER(Activate)

}}
