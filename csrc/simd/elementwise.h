// Elementwise arithmetic on arrays that do not overlap.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// Calls f(a zero, offset) for each whole vector of `count` values, and then for each value left
// over. The zero's type says which it is.
template <class T, class F>
TSENGINE_INLINE void each_vector(Index count, F f) {
  Index i = 0;
  for (; i + kWidth<T> <= count; i += kWidth<T>) f(Vec<T>{}, i);
  for (; i < count; ++i) f(T{}, opaque(i));
}

// Covers `count` values, at least one vector's worth, with a last vector that overlaps.
template <class V, class T, class F>
TSENGINE_INLINE void map_vectors(const T* from, T* to, Index count, F f) {
  constexpr Index W = sizeof(V) / sizeof(T);
  for (Index i = 0; i + W < count; i += W) store(to + i, f(load<V>(from + i)));
  store(to + count - W, f(load<V>(from + count - W)));
}

// to[i] = f(from[i]), for arrays so short that a scalar remainder or a call would count.
template <class T, class F>
TSENGINE_INLINE void map(const T* from, T* to, Index count, F f) {
  if (count >= kWidth<T>) return map_vectors<Vec<T>>(from, to, count, f);
  if (count >= Index(sizeof(Vec128<T>) / sizeof(T)))
    return map_vectors<Vec128<T>>(from, to, count, f);
  if (count > 0) to[0] = f(from[0]);
  if (count > 1) to[1] = f(from[1]);
  if (count > 2) to[2] = f(from[2]);
}

template <class T>
TSENGINE_INLINE void copy(const T* from, T* to, Index count) {
  map(from, to, count, [](auto value) { return value; });
}

template <class T>
TSENGINE_INLINE void copy_strided(const T* from, Index stride, T* to, Index count) {
  if (stride == 1) return copy(from, to, count);
  for (Index i = 0; i < count; ++i) to[i] = from[i * stride];
}

// Calls f(stride), with a constant for the small ones, whose loops then compile to shuffles.
template <class F>
TSENGINE_INLINE void with_stride(Index stride, F f) {
  if (stride == 1) return f(std::integral_constant<Index, 1>{});
  if (stride == 2) return f(std::integral_constant<Index, 2>{});
  if (stride == 3) return f(std::integral_constant<Index, 3>{});
  if (stride == 4) return f(std::integral_constant<Index, 4>{});
  f(stride);
}

template <class T>
TSENGINE_INLINE void add(const T* x, T* sum, Index count) {
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) sum[i] += x[i];
}

template <class T>
TSENGINE_INLINE void add_scaled(const T* x, T scale, T* sum, Index count) {
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) sum[i] += scale * x[i];
}

}}
