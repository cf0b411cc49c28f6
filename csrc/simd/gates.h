// A recurrent cell's gates in few passes. A sigmoid is a division and a tanh a quotient, so a gate
// shares its division with what it multiplies.
#pragma once

#include "simd/activations.h"

namespace tsengine { namespace {

// Calls f(a zero vector or scalar, their number, offset) to cover `count` values. The last call
// may cover some again, so f must not write to what it reads.
template <int Vectors, class T, class F>
TSENGINE_INLINE void in_interleaved_blocks(Index count, F f) {
  constexpr Index W = kWidth<T>;
  constexpr std::integral_constant<int, 1> kOne;
  if (count < W) {
    for (Index i = 0; i < count; ++i) f(T{}, kOne, i);
    return;
  }
  in_blocks<Vectors, 1>(
      count / W, [&](auto n, Index at) __attribute__((always_inline)) { f(Vec<T>{}, n, at * W); });
  if (count % W) f(Vec<T>{}, kOne, count - W);
}

// `sums` and `gates` hold `count` values for each gate: input, forget, cell and output.
template <class T>
struct LstmStep {
  const T *sums, *previous_c;
  T *c, *h;
  T *gates, *tanh_c;  // for a backward pass
};

// c and h are the same whether it `Keeps` the gates or not.
template <bool Keeps, class T>
TSENGINE_NOINLINE void lstm_cell(const LstmStep<T>& rows, Index count) {
  const T *sums = rows.sums, *previous_c = rows.previous_c;
  T *c = rows.c, *h = rows.h, *gates = rows.gates, *tanh_c = rows.tanh_c;
  in_interleaved_blocks<kRegisters / 16, T>(count, [=](auto zero, auto n,
                                                       Index at) __attribute__((always_inline)) {
    using V = decltype(zero);
    const auto input = Sigmoid::denominators<V, n>(sums + at),
               forget = Sigmoid::denominators<V, n>(sums + count + at);
    const auto cell = Tanh::numerators<V, n>(sums + 2 * count + at);
    TSENGINE_UNROLL
    for (int i = 0; i < n.value; ++i, at += sizeof(V) / sizeof(T)) {
      store(c + at, V(load<V>(previous_c + at) / forget[i] + cell[i] / (input[i] * (cell[i] + 2))));
      if (!Keeps) continue;
      store(gates + at, V(1 / input[i]));
      store(gates + count + at, V(1 / forget[i]));
      store(gates + 2 * count + at, V(cell[i] / (cell[i] + 2)));
    }
  });
  in_interleaved_blocks<kRegisters / 8, T>(
      count, [=](auto zero, auto n, Index at) __attribute__((always_inline)) {
        using V = decltype(zero);
        const auto output = Sigmoid::denominators<V, n>(sums + 3 * count + at),
                   cell = Tanh::numerators<V, n>(c + at);
        TSENGINE_UNROLL
        for (int i = 0; i < n.value; ++i, at += sizeof(V) / sizeof(T)) {
          store(h + at, V(cell[i] / (output[i] * (cell[i] + 2))));
          if (!Keeps) continue;
          store(gates + 3 * count + at, V(1 / output[i]));
          store(tanh_c + at, V(cell[i] / (cell[i] + 2)));
        }
      });
}

// With ReLU in place of tanh. `gates` may be the rows of `sums`.
template <class T>
void lstm_relu_cell(const LstmStep<T>& rows, Index count) {
  T *input = rows.gates, *forget = input + count, *cell = forget + count, *output = cell + count;
  apply<Sigmoid>(rows.sums, input, 2 * count);
  apply<Sigmoid>(rows.sums + 3 * count, output, count);
  TSENGINE_SIMD
  for (Index i = 0; i < count; ++i) {
    cell[i] = at_least(T(0), rows.sums[2 * count + i]);
    rows.c[i] = forget[i] * rows.previous_c[i] + input[i] * cell[i];
    rows.tanh_c[i] = at_least(T(0), rows.c[i]);
    rows.h[i] = output[i] * rows.tanh_c[i];
  }
}

}}
