// Normal noise from a counter-based generator, so that no draw depends on another.
// backends/reference/noise.py is the definition.
#pragma once

#include "simd/activations.h"

namespace tsengine { namespace {

// Output `branch` of the SplitMix64 stream that starts at `key`.
TSENGINE_INLINE std::uint64_t split(std::uint64_t key, std::uint64_t branch) {
  std::uint64_t z = key + (branch + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

inline std::uint64_t path_key(Index seed, Index origin, Index path) {
  return split(split(split(seed, 0), origin), path);
}

// Both series below are written out because libm's functions would not vectorise.
template <class T>
constexpr int kSeriesTerms = sizeof(T) == 4 ? 6 : 11;

// log(x) = n ln(2) + 2 atanh((m - 1) / (m + 1)), where x = m 2^n and m is within sqrt(2) of one.
template <class T>
TSENGINE_INLINE T logarithm(T x) {
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  using Signed = std::make_signed_t<Bits<T>>;
  const Signed n = (bit_cast<Signed>(x) - bit_cast<Signed>(T(0.7071067811865476))) >> kMantissa;
  const T m = bit_cast<T>(bit_cast<Bits<T>>(x) - (Bits<T>(n) << kMantissa));
  const T s = (m - 1) / (m + 1);
  T sum = 0;
  TSENGINE_UNROLL
  for (int k = kSeriesTerms<T> - 1; k >= 0; --k) sum = sum * (s * s) + T(2.0 / (2 * k + 1));
  return T(std::int32_t(n)) * T(kLn2) + s * sum;
}

// For |x| <= pi / 2.
template <class T>
TSENGINE_INLINE T sine(T x) {
  T sum = 1;
  TSENGINE_UNROLL
  for (int k = kSeriesTerms<T>; k > 0; --k)
    sum = 1 - sum * (x * x * T(1.0 / (2 * k * (2 * k + 1))));
  return x * sum;
}

// Adds to each of `count` values its `deviation` times the normal numbered `draw` of its key.
template <class T>
void add_noise(const std::uint64_t* keys, Index draw, const T* deviation, T* values, Index count) {
  constexpr int kBits = 23;  // with a half added, the most that float holds exactly
  constexpr T kUnit = T(1) / (1 << kBits);
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) {
    const std::uint64_t bits = split(keys[i], draw);
    const T radius = (T(std::int32_t(bits >> (64 - kBits))) + T(0.5)) * kUnit;
    const T angle = (T(std::int32_t(bits & ((1 << kBits) - 1))) + T(0.5)) * kUnit;
    values[i] +=
        deviation[i] * (std::sqrt(-2 * logarithm(radius)) * sine(T(kPi) * (angle - T(0.5))));
  }
}

}}
