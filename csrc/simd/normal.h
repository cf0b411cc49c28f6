// The standard normal density and distribution function, over arrays.
#pragma once

#include "simd/activations.h"

namespace tsengine { namespace {

constexpr double kInvSqrt2Pi = 0.398942280401432677940;  // 1 / sqrt(2 pi)

template <class T>
void normal_density(const T* x, T* y, Index count) {
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) y[i] = T(0.5) * x[i] * x[i];
  apply<ExpOfNegative>(y, y, count);
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) y[i] *= T(kInvSqrt2Pi);
}

// The tail beyond a is exp(-a^2 / 2) g(u) / (1 + a), where u = (a - 5) / (a + 5) lies in [-1, 1]
// and g is so smooth that these Chebyshev coefficients give it to the last place of a double.
constexpr double kTailSeries[] = {0.46197421207218568,
                                  -0.065165202394912631,
                                  -0.0054587815011365672,
                                  0.01229619904556344,
                                  -0.00647087291570369,
                                  0.00224073552241683,
                                  -0.0005638623774652,
                                  9.984031082926e-5,
                                  -9.84951484317e-6,
                                  -4.032494233e-7,
                                  2.9902396201e-7,
                                  -3.032070748e-8,
                                  -4.61766571e-9,
                                  1.3298288e-9,
                                  3.007243e-11,
                                  -4.429954e-11,
                                  1.39999e-12,
                                  1.4719e-12,
                                  -9.326e-14,
                                  -5.295e-14,
                                  3.96e-15,
                                  2.1e-15,
                                  -1.35e-16,
                                  -9.1e-17};

template <class T>
void normal_distribution(const T* x, T* y, Index count) {
  constexpr int kTerms = sizeof(T) == 4 ? 11 : std::size(kTailSeries);
  normal_density(x, y, count);
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) {
    const T a = at_most(T(40), std::abs(x[i])), u = (a - 5) / (a + 5);
    T next = 0, after = 0;  // Clenshaw's recurrence
    TSENGINE_UNROLL
    for (int k = kTerms - 1; k > 0; --k) {
      const T term = fma(2 * u, next, T(kTailSeries[k] / kInvSqrt2Pi) - after);
      after = next, next = term;
    }
    const T tail = y[i] * fma(u, next, T(kTailSeries[0] / kInvSqrt2Pi) - after) / (1 + a);
    y[i] = x[i] < 0 ? tail : 1 - tail;
  }
}

}}
