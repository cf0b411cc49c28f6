// A product whose lanes are the units of one sequence.
#pragma once

#include "simd/elementwise.h"
#include "tile/product.h"

namespace tsengine { namespace {

// `count` consecutive rows for one sequence, in N vectors or scalars. Each sum is bound by FMA
// latency, so a pass for the remaining rows would take as long again: the last vector overlaps.
template <class V, int N, class T>
TSENGINE_NOINLINE void multiply_units_block(const Product<T>& p, const T* weights, Index row,
                                            Index count) {
  constexpr Index W = sizeof(V) / sizeof(T);
  const Index last = W == 1 || N == 1 ? (N - 1) * W : count - W;
  const auto offset_of = [=](int n) { return n < N - 1 ? n * W : last; };
  const auto vector = [=](const T* from, int n) { return load<V>(from + offset_of(n)); };
  const auto each = [](auto visit) __attribute__((always_inline)) {
    TSENGINE_UNROLL
    for (int n = 0; n < N; ++n) visit(n);
  };
  V sums[N] = {};
  if (p.bias_count > 0) each([&](int n) { sums[n] = vector(weights + p.biases[0] + row, n); });
  if (p.bias_count > 1) each([&](int n) { sums[n] += vector(weights + p.biases[1] + row, n); });
  for (int t = 0; t < p.term_count; ++t) {
    const auto& term = p.terms[t];
    const T* w = weights + term.matrix.offset + row;
    for (Index column = 0; column < term.columns; ++column, w += term.matrix.column_stride) {
      const V x = broadcast<V>(term.x[column * term.stride]);
      each([&](int n) { sums[n] = fma(vector(w, n), x, sums[n]); });
    }
  }
  if (p.relu) each([&](int n) { sums[n] = at_least(V{}, sums[n]); });
  if (p.relu_output)
    each([&](int n) { sums[n] = vector(p.relu_output + row, n) <= 0 ? V{} : sums[n]; });
  if (p.scaled) each([&](int n) { sums[n] *= p.scale; });
  if (p.addend) {
    T packed[N * W];
    const T* addend = p.addend + row * p.addend_stride;
    if (p.addend_stride != 1)
      copy_strided(std::exchange(addend, packed), p.addend_stride, packed, count);
    each([&](int n) { sums[n] += vector(addend, n); });
  }
  each([&, y = p.y + row](int n) { store(y + offset_of(n), sums[n]); });
}

// In blocks of up to `Max`. The last has at least two vectors, so that it overlaps only itself.
template <class V, int Max, class T>
TSENGINE_INLINE void multiply_units_in(const Product<T>& p, const T* weights) {
  constexpr Index W = sizeof(V) / sizeof(T), kWhole = Max * W;
  Index row = 0;
  for (; p.rows - row > kWhole + W; row += kWhole)
    multiply_units_block<V, Max>(p, weights, row, kWhole);
  if (p.rows - row > kWhole) {
    constexpr int kHalf = divide_up(Max, 2);
    multiply_units_block<V, kHalf>(p, weights, std::exchange(row, row + kHalf * W), kHalf * W);
  }
  with_constant<Max>(divide_up(p.rows - row, W), [&](auto n) __attribute__((always_inline)) {
    multiply_units_block<V, n>(p, weights, row, p.rows - row);
  });
}

// Matrices are stored transposed, with a row stride of one.
template <class T>
TSENGINE_INLINE void multiply_units(const Product<T>& p, const T* weights) {
  if (p.rows >= kWidth<T>) return multiply_units_in<Vec<T>, 8>(p, weights);
  if (p.rows > 0) multiply_units_in<T, std::min<int>(8, kWidth<T> - 1)>(p, weights);
}

}}
