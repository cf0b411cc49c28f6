// A narrow ReLU layer and a head of one unit, whose hidden values never leave the registers.
#pragma once

#include "tile/multiply_lanes.h"

namespace tsengine { namespace {

template <class T>
struct ProductWithHead {
  Parameter weight, bias, head_weight, head_bias;
  const T* x;
  T* y;
};

// N vectors of lanes. It sums in the order of two separate products, and gives their bits.
template <int Columns, int N, class T, class Weights>
TSENGINE_INLINE void multiply_block_with_head(const ProductWithHead<T>& p, Weights weights,
                                              Index lanes, Index lane) {
  using V = Vec<T>;
  const auto get = [base = weights.from(lane), stride = weights.stride()](Index position, int n) {
    return Weights::get(base + position * stride, n);
  };
  V x[Columns][N], totals[N];
  TSENGINE_UNROLL
  for (int n = 0; n < N; ++n) {
    totals[n] = p.head_bias ? get(p.head_bias.offset, n) : V{};
    TSENGINE_UNROLL
    for (int c = 0; c < Columns; ++c) x[c][n] = load<V>(p.x + c * lanes + lane + n * kWidth<T>);
  }
  for (Index row = 0; row < p.weight.rows; ++row) {
    V sums[N];
    TSENGINE_UNROLL
    for (int n = 0; n < N; ++n) sums[n] = p.bias ? get(p.bias.offset + row, n) : V{};
    TSENGINE_UNROLL
    for (int i = 0; i < Columns * N; ++i) {
      const int c = i / N, n = i % N;
      sums[n] = fma(get(p.weight.offset + row * Columns + c, n), x[c][n], sums[n]);
    }
    TSENGINE_UNROLL
    for (int n = 0; n < N; ++n)
      totals[n] = fma(get(p.head_weight.offset + row, n), at_least(V{}, sums[n]), totals[n]);
  }
  TSENGINE_UNROLL
  for (int n = 0; n < N; ++n) store(p.y + lane + n * kWidth<T>, totals[n]);
}

// One sequence. Its time is the latency of the head's sum.
template <class T>
TSENGINE_INLINE void multiply_units_with_head(const ProductWithHead<T>& p, Matrix matrix,
                                              const T* weights) {
  with_constant<kNarrow>(p.weight.columns, [&](auto columns) __attribute__((always_inline)) {
    T total = p.head_bias ? weights[p.head_bias.offset] : 0;
    for (Index row = 0; row < p.weight.rows; ++row) {
      T sum = p.bias ? weights[p.bias.offset + row] : 0;
      TSENGINE_UNROLL
      for (int c = 0; c < columns.value; ++c)
        sum = fma(weights[matrix.from(row, c).offset], p.x[c], sum);
      total = fma(weights[p.head_weight.offset + row], at_least(T(0), sum), total);
    }
    *p.y = total;
  });
}

template <class T, class Weights>
TSENGINE_NOINLINE void multiply_with_head(const ProductWithHead<T>& product, Weights weights,
                                          Index lanes) {
  const ProductWithHead<T> p = product;  // no store can change a copy, so it stays in registers
  with_constant<kNarrow>(p.weight.columns, [&](auto columns) __attribute__((always_inline)) {
    // A vector of lanes takes a register for each input, and two for its sums.
    constexpr int kMost = std::min(4, (kRegisters - 2) / (columns + 2));
    in_blocks<kMost, 2, 1>(lanes / kWidth<T>, [&](auto n, Index at) __attribute__((always_inline)) {
      multiply_block_with_head<columns, n>(p, weights, lanes, at * kWidth<T>);
    });
  });
}

}}
