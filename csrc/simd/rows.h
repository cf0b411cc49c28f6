// Plain arithmetic on arrays that do not overlap.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// For short arrays, where a call to memcpy would cost more than the copy.
template <class T>
TSENGINE_INLINE void copy(const T* from, T* to, Index count) {
  constexpr Index W = kWidth<T>;
  if (count < W) {
    using Narrow = typename VectorOf<T, 16>::type;
    constexpr Index N = sizeof(Narrow) / sizeof(T);
    if (count >= N) {
      for (Index i = 0; i + N < count; i += N) store(to + i, load<Narrow>(from + i));
      store(to + count - N, load<Narrow>(from + count - N));
    } else if (count > 0) {  // at most three
      to[0] = from[0], to[count / 2] = from[count / 2], to[count - 1] = from[count - 1];
    }
    return;
  }
  for (Index i = 0; i + W < count; i += W) store(to + i, load<Vec<T>>(from + i));
  store(to + count - W, load<Vec<T>>(from + count - W));
}

template <class T>
TSENGINE_INLINE void add(const T* x, T* sum, Index count) {
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) sum[i] += x[i];
}

template <class T>
TSENGINE_INLINE void add_scaled(const T* x, T gain, T* sum, Index count) {
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) sum[i] += gain * x[i];
}

}}
