// Normal noise from a counter-based generator, so that no draw depends on another.
// backends/reference/noise.py is the definition.
#pragma once

#include "simd/activations.h"
#include "simd/logarithm.h"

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
