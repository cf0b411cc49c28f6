// Natural logarithms, for loops that the compiler vectorises.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// Series are written out because libm's functions would not vectorise.
template <class T>
constexpr int kSeriesTerms = sizeof(T) == 4 ? 6 : 11;

// log(x) = n ln(2) + 2 atanh((m - 1) / (m + 1)), where x = m 2^n and m is within sqrt(2) of one.
// x must be positive, finite and normal.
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

template <class T>
TSENGINE_INLINE T log_of_any(T x) {
  using Limits = std::numeric_limits<T>;
  constexpr T kLift = Bits<T>(1) << Limits::digits;  // makes a denormal normal
  const bool tiny = x < Limits::min(), usual = (x > 0) & (x < Limits::infinity());
  const T result = logarithm(!usual ? 1
                             : tiny ? x * kLift
                                    : x) -
                   (tiny ? T(Limits::digits * kLn2) : 0);
  return usual ? result : x == 0 ? -Limits::infinity() : x < 0 ? Limits::quiet_NaN() : x;
}

// log(1 + x) for x in [0, 1]. The ratio undoes the rounding of the sum.
template <class T>
TSENGINE_INLINE T log_of_one_plus(T x) {
  const T sum = 1 + x;
  return sum > 1 ? logarithm(sum > 1 ? sum : 1) * (x / (sum - 1)) : x;
}

}}
