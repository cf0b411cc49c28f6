// A recurrent cell's gates in few passes, for when no backward pass reads them. A sigmoid is a
// division and a tanh a quotient, so a gate shares its division with what it multiplies.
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

// `sums` holds `count` values for each gate: input, forget, cell and output.
template <class T>
TSENGINE_NOINLINE void lstm_cell(const T* sums, const T* previous_c, T* c, T* h, Index count) {
  in_interleaved_blocks<kRegisters / 16, T>(count, [=](auto zero, auto n,
                                                       Index at) __attribute__((always_inline)) {
    using V = decltype(zero);
    const auto input = Sigmoid::denominators<V, n>(sums + at),
               forget = Sigmoid::denominators<V, n>(sums + count + at);
    const auto cell = Tanh::numerators<V, n>(sums + 2 * count + at);
    TSENGINE_UNROLL
    for (int i = 0; i < n.value; ++i, at += sizeof(V) / sizeof(T))
      store(c + at, V(load<V>(previous_c + at) / forget[i] + cell[i] / (input[i] * (cell[i] + 2))));
  });
  in_interleaved_blocks<kRegisters / 8, T>(
      count, [=](auto zero, auto n, Index at) __attribute__((always_inline)) {
        using V = decltype(zero);
        const auto output = Sigmoid::denominators<V, n>(sums + 3 * count + at),
                   cell = Tanh::numerators<V, n>(c + at);
        TSENGINE_UNROLL
        for (int i = 0; i < n.value; ++i, at += sizeof(V) / sizeof(T))
          store(h + at, V(cell[i] / (output[i] * (cell[i] + 2))));
      });
}

}}
