// Activations over arrays, and their derivatives. tanh and sigmoid are within three units in the
// last place, reach their limits exactly, and keep NaN.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

enum class Activation { none, relu, tanh, sigmoid };

inline Activation activation_of(const LayerPlan& plan) {
  return plan.choice<Activation>("activation", {"none", "relu", "tanh", "sigmoid"});
}

// The coefficients of (exp(Rate * r) - 1) / r for |Rate * r| <= ln(2) / 2. For float they are a
// minimax fit with a relative error of 1.3e-8; for double, the Taylor series.
template <class T, int Rate>
constexpr auto exp_series() {
  constexpr double kFit[] = {
      1, 0.499999982, 0.166665436, 0.0416671999, 0.00836652068, 0.00138825216};
  std::array<T, sizeof(T) == 4 ? 6 : 13> terms{};
  double power = 1, factorial = 1;
  for (std::size_t k = 0; k < terms.size(); ++k) {
    power *= Rate;
    factorial *= k + 1;
    terms[k] = T(power * (sizeof(T) == 4 ? kFit[k] : 1 / factorial));
  }
  return terms;
}

// exp(Rate * x) as power * (1 + rest * slope), where power is a power of two.
// It works on N vectors interleaved, to hide the latency of each one's chain of multiplies.
template <class T, int Rate, class V, int N>
struct Exponential {
  V power[N], rest[N], slope[N];

  // x - n ln(2) / Rate. Without FMA, ln(2) goes in two parts, the first of which multiplies
  // exactly.
  static TSENGINE_INLINE V reduced(V x, V n) {
    if constexpr (kHasFma) return fma(n, broadcast<V>(T(-kLn2 / Rate)), x);
    constexpr double kHigh = 355.0 / 512;
    return (x - n * T(kHigh / Rate)) - n * T((kLn2 - kHigh) / Rate);
  }

  TSENGINE_INLINE Exponential(const T* x, T limit_below, T limit_above) {
    using Limits = std::numeric_limits<T>;
    using Integers = std::conditional_t<std::is_same_v<V, T>, Bits<T>, Vec<Bits<T>>>;
    constexpr int kMantissa = Limits::digits - 1;
    // Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
    constexpr T kShifter = T(1.5) * (Bits<T>(1) << kMantissa) + (Limits::max_exponent - 1);
    constexpr auto kSeries = exp_series<T, Rate>();

    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) {
      const V value = load<V>(x + i * sizeof(V) / sizeof(T));
      const V clamped =
          at_most(broadcast<V>(limit_above), at_least(broadcast<V>(limit_below), value));
      const V shifted = fma(clamped, broadcast<V>(T(Rate / kLn2)), broadcast<V>(kShifter));
      rest[i] = reduced(clamped, shifted - kShifter);
      power[i] = bit_cast<V>(bit_cast<Integers>(shifted) << kMantissa);
      slope[i] = broadcast<V>(kSeries.back());
    }
    TSENGINE_UNROLL
    for (int k = kSeries.size() - 2; k >= 0; --k) {
      TSENGINE_UNROLL
      for (int i = 0; i < N; ++i) slope[i] = fma(slope[i], rest[i], broadcast<V>(kSeries[k]));
    }
  }
};

// Unlike std::array's, its functions are compiled for this instruction set.
template <class V, int N>
struct Several {
  V values[N];

  TSENGINE_INLINE V& operator[](int i) { return values[i]; }
  TSENGINE_INLINE const V& operator[](int i) const { return values[i]; }
};

// tanh(x) = m / (m + 2) with m = exp(2x) - 1, which loses nothing near zero.
struct Tanh {
  template <class V, int N, class T>
  static TSENGINE_INLINE Several<V, N> numerators(const T* x) {
    const Exponential<T, 2, V, N> e(x, -20, 20);
    Several<V, N> m;
    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) m[i] = fma(e.rest[i] * e.slope[i], e.power[i], e.power[i] - T(1));
    return m;
  }

  template <class V, int N, class T>
  static TSENGINE_INLINE void apply(const T* x, T* y) {
    const Several<V, N> m = numerators<V, N>(x);
    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) store(y + i * sizeof(V) / sizeof(T), m[i] / (m[i] + T(2)));
  }
};

// 1 / (1 + exp(-x)).
struct Sigmoid {
  template <class V, int N, class T>
  static TSENGINE_INLINE Several<V, N> denominators(const T* x) {
    // At this limit the power is infinity, and the result exactly zero.
    constexpr T kOverflow = T(std::numeric_limits<T>::max_exponent * kLn2);
    const Exponential<T, -1, V, N> e(x, -kOverflow, 40);
    const V one = broadcast<V>(T(1));
    Several<V, N> d;
    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) d[i] = fma(fma(e.rest[i], e.slope[i], one), e.power[i], one);
    return d;
  }

  template <class V, int N, class T>
  static TSENGINE_INLINE void apply(const T* x, T* y) {
    const Several<V, N> d = denominators<V, N>(x);
    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) store(y + i * sizeof(V) / sizeof(T), T(1) / d[i]);
  }
};

// exp(-x) for x >= 0, down to exactly zero.
struct ExpOfNegative {
  template <class V, int N, class T>
  static TSENGINE_INLINE void apply(const T* x, T* y) {
    constexpr T kUnderflow = T((std::numeric_limits<T>::max_exponent - 1) * kLn2);
    const Exponential<T, -1, V, N> e(x, 0, kUnderflow);
    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) {
      store(y + i * sizeof(V) / sizeof(T), fma(e.rest[i] * e.slope[i], e.power[i], e.power[i]));
    }
  }
};

// exp(x) - 1 for x <= 0, which loses nothing near zero.
struct ExpMinusOneBelowZero {
  template <class V, int N, class T>
  static TSENGINE_INLINE void apply(const T* x, T* y) {
    const Exponential<T, 1, V, N> e(x, -40, 0);
    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) {
      store(y + i * sizeof(V) / sizeof(T),
            fma(e.rest[i] * e.slope[i], e.power[i], e.power[i] - T(1)));
    }
  }
};

// exp(x / 2) squared, which overflows and underflows where exp(x) does.
struct Exp {
  template <class V, int N, class T>
  static TSENGINE_INLINE void apply(const T* x, T* y) {
    constexpr Index W = sizeof(V) / sizeof(T);
    constexpr T kLimit = T((std::numeric_limits<T>::max_exponent - 2) * kLn2);
    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) store(y + i * W, V(T(0.5) * load<V>(x + i * W)));
    const Exponential<T, 1, V, N> e(y, -kLimit, kLimit);
    TSENGINE_UNROLL
    for (int i = 0; i < N; ++i) {
      const V root = fma(e.rest[i] * e.slope[i], e.power[i], e.power[i]);
      store(y + i * W, V(root * root));
    }
  }
};

template <class Function, class T>
TSENGINE_NOINLINE void apply(const T* x, T* y, Index count) {
  constexpr Index W = kWidth<T>;
  if (count < W) {
    for (Index i = 0; i < count; ++i) Function::template apply<T, 1>(x + i, y + i);
    return;
  }
  T last[W];  // it overlaps the others, so it is read before they are written
  if (count % W) Function::template apply<Vec<T>, 1>(x + count - W, last);
  in_blocks<4, 1>(count / W, [=](auto n, Index at) {
    Function::template apply<Vec<T>, n>(x + at * W, y + at * W);
  });
  if (count % W) store(y + count - W, load<Vec<T>>(last));
}

// In place, for all but ReLU, which products apply themselves.
template <class T>
TSENGINE_INLINE void apply_tanh_or_sigmoid(Activation activation, T* x, Index count) {
  if (activation == Activation::tanh) apply<Tanh>(x, x, count);
  if (activation == Activation::sigmoid) apply<Sigmoid>(x, x, count);
}

// Turns the gradient of an activation's output y into that of its input.
template <class T>
void activation_backward(Activation activation, const T* y, T* gradient, Index count) {
  if (activation == Activation::relu) {
    TSENGINE_SIMD
    for (Index i = 0; i < count; ++i) gradient[i] = y[i] <= 0 ? 0 : gradient[i];
  } else if (activation == Activation::tanh) {
    TSENGINE_SIMD
    for (Index i = 0; i < count; ++i) gradient[i] *= 1 - y[i] * y[i];
  } else if (activation == Activation::sigmoid) {
    TSENGINE_SIMD
    for (Index i = 0; i < count; ++i) gradient[i] *= y[i] * (1 - y[i]);
  }
}

}}
