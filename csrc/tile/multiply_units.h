// A product whose lanes are the units of one sequence.
#pragma once

#include "simd/transpose.h"
#include "tile/product.h"

namespace tsengine { namespace {

// Adds a term to a vector of sums, from `rows` of a matrix as it is stored. Squares of it are
// transposed in registers, which is quicker than in memory if they are seldom used again.
template <class T>
TSENGINE_NOINLINE Vec<T> add_stored_rows(Vec<T> sums, const T* rows,
                                         const typename Product<T>::Term& term) {
  using V = Vec<T>;
  constexpr Index W = kWidth<T>;
  const Index down = term.matrix.row_stride;
  const auto x = [&](Index column) { return broadcast<V>(term.x[column * term.stride]); };
  Index column = 0;
  for (; column + W <= term.columns; column += W) {
    V square[W];
    TSENGINE_UNROLL
    for (int i = 0; i < W; ++i) {
      square[i] = load<V>(rows + i * down + column);
      __builtin_prefetch(rows + (W * (column + i) + W * down), 0, 2);  // the next rows, in order
    }
    transpose(square);
    TSENGINE_UNROLL
    for (int i = 0; i < W; ++i) sums = fma(square[i], x(column + i), sums);
  }
  for (; column < term.columns; ++column) {
    V weights;
    TSENGINE_UNROLL
    for (int i = 0; i < W; ++i) weights[i] = rows[i * down + column];
    sums = fma(weights, x(column), sums);
  }
  return sums;
}

// `count` consecutive rows for one sequence, in N vectors or scalars. Each sum is bound by FMA
// latency, so a pass for the remaining rows would take as long again: the last vector overlaps.
template <class V, int N, bool Stored, class T>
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
    const Index down = Stored ? term.matrix.row_stride : 1;
    const T* w = weights + term.matrix.offset + row * down;
    if constexpr (Stored && W > 1) {
      each([&](int n) { sums[n] = add_stored_rows<T>(sums[n], w + offset_of(n) * down, term); });
      continue;
    }
    for (Index column = 0; column < term.columns; ++column, w += term.matrix.column_stride) {
      const V x = broadcast<V>(term.x[column * term.stride]);
      each([&](int n) { sums[n] = fma(load<V>(w + offset_of(n) * down), x, sums[n]); });
    }
  }
  if (p.relu) each([&](int n) { sums[n] = at_least(V{}, sums[n]); });
  if (p.relu_output)
    each([&](int n) { sums[n] = vector(p.relu_output + row, n) <= 0 ? V{} : sums[n]; });
  if (p.scaled) each([&](int n) { sums[n] *= p.scale; });
  if (p.addend && p.addend_stride == 1) {
    each([&](int n) { sums[n] += vector(p.addend + row, n); });
  } else if (p.addend) {
    T packed[N * W] = {};
    for (Index i = 0; i < count; ++i) packed[i] = p.addend[(row + i) * p.addend_stride];
    each([&](int n) { sums[n] += vector(packed, n); });
  }
  each([&, y = p.y + row](int n) { store(y + offset_of(n), sums[n]); });
}

// In blocks of up to `Max`. The last has at least two vectors, so that it overlaps only itself.
template <class V, int Max, bool Stored, class T>
TSENGINE_INLINE void multiply_units_in(const Product<T>& p, const T* weights) {
  constexpr Index W = sizeof(V) / sizeof(T), kWhole = Max * W;
  Index row = 0;
  for (; p.rows - row > kWhole + W; row += kWhole)
    multiply_units_block<V, Max, Stored>(p, weights, row, kWhole);
  if (p.rows - row > kWhole) {
    constexpr int kHalf = divide_up(Max, 2);
    multiply_units_block<V, kHalf, Stored>(p, weights, std::exchange(row, row + kHalf * W),
                                           kHalf * W);
  }
  with_constant<Max>(divide_up(p.rows - row, W), [&](auto n) __attribute__((always_inline)) {
    multiply_units_block<V, n, Stored>(p, weights, row, p.rows - row);
  });
}

// Matrices have a row stride of one, or if they are `Stored` a column stride of one.
template <bool Stored = false, class T>
TSENGINE_INLINE void multiply_units(const Product<T>& p, const T* weights) {
  if (p.rows >= kWidth<T>) return multiply_units_in<Vec<T>, Stored ? 2 : 8, Stored>(p, weights);
  if (p.rows > 0) multiply_units_in<T, std::min<int>(8, kWidth<T> - 1), Stored>(p, weights);
}

// On a model's own row of weights, which a backward pass reads transposed.
template <class T>
TSENGINE_NOINLINE void multiply_stored_units(const Product<T>& p, const T* weights) {
  const bool transposed = p.term_count > 0 && p.terms[0].matrix.column_stride != 1;
  transposed ? multiply_units(p, weights) : multiply_units<true>(p, weights);
}

}}
