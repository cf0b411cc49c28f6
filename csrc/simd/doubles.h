// A vector or a scalar of T, widened to double for a long sum.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

template <class V, class T>
class Doubles {
  static constexpr int kCount = sizeof(V) / sizeof(T);
  static constexpr int kParts = kCount > 1 ? sizeof(double) / sizeof(T) : 1;
  // Each part fills a register. GCC keeps a wider vector in memory.
  using Part = std::conditional_t<kCount == 1, double, Vec<double>>;
  using Wide = typename VectorOf<double, kCount * sizeof(double)>::type;

 public:
  TSENGINE_INLINE explicit Doubles(V values) {
    if constexpr (kCount == 1) {
      parts_[0] = values;
    } else {
      const Wide wide = __builtin_convertvector(values, Wide);
      std::memcpy(parts_, &wide, sizeof(wide));
    }
  }

  TSENGINE_INLINE Doubles& operator+=(const Doubles& other) {
    for (int i = 0; i < kParts; ++i) parts_[i] += other.parts_[i];
    return *this;
  }

  TSENGINE_INLINE V divided_by(double divisor) const {
    if constexpr (kCount == 1) {
      return parts_[0] / divisor;
    } else {
      Wide wide;
      std::memcpy(&wide, parts_, sizeof(wide));
      return __builtin_convertvector(wide / divisor, V);
    }
  }

 private:
  Part parts_[kParts];
};

}}
