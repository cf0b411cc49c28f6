// A product whose lanes are sequences, with one model or a model each.
#pragma once

#include "tile/product.h"

namespace tsengine { namespace {

// Stores the sums of R rows from `row` on, and N vectors from `lane` on.
template <int R, int N, class T>
TSENGINE_INLINE void finish(const Product<T>& p, Vec<T> (&sums)[R][N], Index lanes, Index row,
                            Index lane) {
  using V = Vec<T>;
  constexpr Index W = kWidth<T>;
  const auto each = [&](auto* rows, Index stride, auto visit) __attribute__((always_inline)) {
    rows += row * stride + lane;
    TSENGINE_UNROLL
    for (int r = 0; r < R; ++r, rows += stride) {
      rows = opaque(rows);
      TSENGINE_UNROLL
      for (int n = 0; n < N; ++n) visit(sums[r][n], rows + n * W);
    }
  };
  if (p.relu) {
    TSENGINE_UNROLL
    for (int i = 0; i < R * N; ++i) sums[i / N][i % N] = at_least(V{}, sums[i / N][i % N]);
  }
  if (p.relu_output)
    each(p.relu_output, lanes, [](V& sum, const T* y) { sum = load<V>(y) <= 0 ? V{} : sum; });
  if (p.scaled) {
    const V scale = broadcast<V>(p.scale);
    TSENGINE_UNROLL
    for (int i = 0; i < R * N; ++i) sums[i / N][i % N] *= scale;
  }
  if (p.addend)
    each(p.addend, p.addend_stride * lanes, [](V& sum, const T* other) { sum += load<V>(other); });
  each(p.y, lanes, [](V& sum, T* y) { store(y, sum); });
}

// Lanes are sequences of one model: a weight is a broadcast.
template <class T>
struct SharedWeights {
  const T* data;

  static constexpr Index stride() { return 1; }
  const T* from(Index) const { return data; }
  static TSENGINE_INLINE Vec<T> get(const T* weight, int) { return broadcast<Vec<T>>(*weight); }
};

// Lanes are sequences with a model each: weights lie as [parameter][lane].
template <class T>
struct LaneWeights {
  const T* data;
  Index lanes;

  Index stride() const { return lanes; }
  const T* from(Index lane) const { return data + lane; }
  static TSENGINE_INLINE Vec<T> get(const T* weight, int vector) {
    return load<Vec<T>>(weight + vector * kWidth<T>);
  }
};

// R rows by N vectors of lanes, summed in registers.
template <int R, int N, class T, class Weights>
TSENGINE_INLINE void multiply_block(const Product<T>& p, Weights weights, Index lanes, Index row,
                                    Index lane) {
  const T* const base = weights.from(lane);
  const Index stride = weights.stride();
  Vec<T> sums[R][N] = {};
  if (p.bias_count > 0) {
    const T* bias = base + (p.biases[0] + row) * stride;
    TSENGINE_UNROLL
    for (int i = 0; i < R * N; ++i) sums[i / N][i % N] = Weights::get(bias + i / N * stride, i % N);
    if (p.bias_count > 1) {
      bias = base + (p.biases[1] + row) * stride;
      TSENGINE_UNROLL
      for (int i = 0; i < R * N; ++i)
        sums[i / N][i % N] += Weights::get(bias + i / N * stride, i % N);
    }
  }
  for (int t = 0; t < p.term_count; ++t) {
    const auto& term = p.terms[t];
    const Index down = term.matrix.row_stride * stride, across = term.matrix.column_stride * stride;
    const T* w = base + term.matrix.offset * stride + row * down;
    const T* x = term.x + lane;
    const Index next = term.stride * lanes;
    Index left = term.columns;
    do {
      // The shorter side of the block stays in registers while the longer one passes by.
      TSENGINE_UNROLL
      for (int i = 0; i < R * N; ++i) {
        const int r = R >= N ? i / N : i % R, n = R >= N ? i % N : i / R;
        sums[r][n] =
            fma(Weights::get(w + r * down, n), load<Vec<T>>(x + n * kWidth<T>), sums[r][n]);
      }
      w += across, x += next;
    } while (--left);
  }
  finish(p, sums, lanes, row, lane);
}

// A block of three vectors has this many rows, which leaves a quarter of the registers for
// operands. Its 12 or 24 sums hide the latency of two FMA units, and the more there are, the less
// it counts to set them up.
constexpr int kBlockRows = kRegisters / 4;

// For a tile of any width, or of whole blocks of N vectors.
template <int R, int N = 0, class T, class Weights>
TSENGINE_NOINLINE void multiply_rows(const Product<T>& p, Weights weights, Index lanes, Index first,
                                     Index last) {
  for (Index row = first; row < last; row += R) {
    const auto block = [&](auto n, Index vector) __attribute__((always_inline)) {
      multiply_block<R, n>(p, weights, lanes, row, vector * kWidth<T>);
    };
    if constexpr (N > 0) {
      in_blocks<N>(lanes / kWidth<T>, block);
    } else if constexpr (R >= 4) {
      // A lone vector would leave the FMA units half idle, so four go as two and two.
      const Index vectors = lanes / kWidth<T>,
                  threes = vectors % 3 == 1 && vectors > 1 ? vectors - 4 : vectors;
      Index done = 0;
      blocks_of<3>(done, threes, block), blocks_of<2>(done, vectors, block),
          blocks_of<1>(done, vectors, block);
    } else {
      in_blocks<6, 3, 1>(lanes / kWidth<T>, block);
    }
  }
}

// With so few columns, setting up a block would cost as much as its sums. Instead the weights of
// R rows stay in registers, and all the lanes stream past them.
constexpr Index kNarrow = 4;

template <int Columns, class T>
TSENGINE_NOINLINE void multiply_narrow(const Product<T>& p, const T* weights, Index lanes) {
  const Matrix matrix = p.terms[0].matrix;
  in_blocks<Columns <= 2 ? 4 : 2, 1>(p.rows, [&](auto rows,
                                                 Index row) __attribute__((always_inline)) {
    constexpr int R = rows;
    Vec<T> bias[R], w[R][Columns];
    TSENGINE_UNROLL
    for (int r = 0; r < R; ++r) {
      T sum = p.bias_count > 0 ? weights[p.biases[0] + row + r] : 0;
      bias[r] = broadcast<Vec<T>>(p.bias_count > 1 ? sum + weights[p.biases[1] + row + r] : sum);
      TSENGINE_UNROLL
      for (int c = 0; c < Columns; ++c)
        w[r][c] = broadcast<Vec<T>>(weights[matrix.from(row + r, c).offset]);
    }
    const T* const x = p.terms[0].x;
    const Index next = p.terms[0].stride * lanes;
    for (Index lane = 0; lane < lanes; lane += kWidth<T>) {
      Vec<T> sums[R][1];
      TSENGINE_UNROLL
      for (int r = 0; r < R; ++r) {
        sums[r][0] = bias[r];
        TSENGINE_UNROLL
        for (int c = 0; c < Columns; ++c)
          sums[r][0] = fma(w[r][c], load<Vec<T>>(x + c * next + lane), sums[r][0]);
      }
      finish(p, sums, lanes, row, lane);
    }
  });
}

template <class T, class Weights>
TSENGINE_INLINE void multiply_lanes(const Product<T>& p, Weights weights, Index lanes) {
  if constexpr (std::is_same_v<Weights, SharedWeights<T>>) {
    if (p.term_count == 1 && p.terms[0].columns <= kNarrow && lanes >= 6 * kWidth<T>) {
      const Index columns = p.terms[0].columns;
      if (columns == 1) return multiply_narrow<1>(p, weights.data, lanes);
      if (columns == 2) return multiply_narrow<2>(p, weights.data, lanes);
      if (columns == 3) return multiply_narrow<3>(p, weights.data, lanes);
      return multiply_narrow<4>(p, weights.data, lanes);
    }
  }
  if constexpr (kBlockRows == 8) {  // the last rows go in one block too, and not in thin ones
    if (p.rows > 2 && lanes % (3 * kWidth<T>) == 0) {
      const Index eights = p.rows & ~7;
      if (eights) multiply_rows<8, 3>(p, weights, lanes, 0, eights);
      if (eights == p.rows) return;
      return with_constant<7>(p.rows - eights, [&](auto rest) {
        multiply_rows<rest, 3>(p, weights, lanes, eights, p.rows);
      });
    }
  }
  Index tall = 0;
  if (lanes == kWidth<T> && p.rows >= 8)
    multiply_rows<8, 1>(p, weights, lanes, 0, tall = p.rows & ~7);
  // Whole blocks that also leave the other rows a multiple of four to start from.
  constexpr int kPairs = kRegisters == 32 ? 8 : 6, kWhole = std::lcm(kPairs, 4);
  if (lanes == 2 * kWidth<T> && p.rows >= kWhole)
    multiply_rows<kPairs, 2>(p, weights, lanes, 0, tall = p.rows / kWhole * kWhole);
  if (kBlockRows > 4 && lanes > 2 * kWidth<T> && p.rows >= kBlockRows)
    multiply_rows<kBlockRows>(p, weights, lanes, 0, tall = p.rows / kBlockRows * kBlockRows);
  const Index fours = p.rows & ~3, twos = p.rows & ~1;
  if (fours > tall) multiply_rows<4>(p, weights, lanes, tall, fours);
  if (twos > fours) multiply_rows<2>(p, weights, lanes, fours, twos);
  if (p.rows > twos) multiply_rows<1>(p, weights, lanes, twos, p.rows);
}

}}
