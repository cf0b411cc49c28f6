// The gradient of one model's weights, summed over tiles.
#pragma once

#include "simd/elementwise.h"
#include "simd/transpose.h"

namespace tsengine { namespace {

// `count` rows of a tile, and the same again every `stride` values for each further step.
template <class T>
struct Rows {
  const T* data;
  Index count, stride;

  Rows from(Index step, Index row, Index lanes) const {
    return {data + step * stride + row * lanes, count - row, stride};
  }
};

// Where a matrix is large enough, its inputs are transposed, and a vector holds neighbouring
// weights, as it does in a tile of one lane. Otherwise a block of weights sums over lanes and steps
// in registers, and then adds its lanes up.
template <class T>
class WeightGradients {
  static constexpr Index W = kWidth<T>;
  // Each block passes over all the steps of a chunk, which must stay in the L2 cache.
  static constexpr Index kChunkBytes = 128 << 10;
  // With so few terms in each sum, adding up a vector's lanes would take as long as the products.
  static constexpr Index kFewTerms = 6 * W;
  // Transposed inputs stay in the L1 cache, and sums so short do not break parity.
  static constexpr Index kTransposedTerms = 96;
  // From this size on, transposing costs less than adding up lanes, which takes longer with more.
  static constexpr Index kManyRows = kVectorBytes == 64 ? 16 : 32, kManyColumns = 16;
  // The rows of a block of four columns, whose sums and operands then fit in the registers.
  static constexpr int kRowsByFour = kRegisters == 32 ? 4 : 3;

 public:
  // The first `fixed` of the parameters keep a gradient of zero.
  WeightGradients(Index parameters, Index fixed) : parameters_(parameters), fixed_(fixed) {}

  void start(T* gradient) { std::fill_n(sums_ = gradient, parameters_, T(0)); }
  void start_on_zeros(T* gradient) { sums_ = gradient; }

  // A `twin` is a second bias that is added to the same values.
  void add_bias(const Parameter& bias, Rows<T> dy, Index steps, Index lanes, Parameter twin = {}) {
    if (!is_trained(twin)) twin = {};
    if (!is_trained(bias)) return twin ? add_bias(twin, dy, steps, lanes) : void();
    if (lanes == 1) {
      for (Index step = 0; step < steps; ++step) {
        add(dy.from(step, 0, 1).data, sums_ + bias.offset, dy.count);
        add(dy.from(step, 0, 1).data, sums_ + twin.offset, twin ? dy.count : 0);
      }
      return;
    }
    in_blocks<8, 4, 1>(dy.count, [&](auto r, Index row) {
      T totals[r] = {};
      add_lanes<r, 0>({0, 1, dy.from(0, row, lanes), dy, steps}, 0, lanes, totals);
      add(totals, sums_ + bias.offset + row, r);
      add(totals, sums_ + twin.offset + row, twin ? r : 0);
    });
  }

  // weight[r][column + c] += dy[r] * x[c], over lanes and steps.
  TSENGINE_NOINLINE void add_matrix(const Parameter& weight, Index column, Rows<T> dy, Rows<T> x,
                                    Index steps, Index lanes) {
    if (!is_trained(weight)) return;
    const bool fills_vectors = 4 * round_up(x.count, W) <= 5 * x.count + W;
    const bool few_terms = steps * lanes <= kFewTerms && dy.count >= W;
    const bool large = dy.count >= kManyRows && x.count >= kManyColumns && fills_vectors;
    if (lanes > 1 && x.count >= W && (few_terms || large))
      return add_transposed(weight, column, dy, x, steps, lanes);
    const Index step_bytes = (dy.count + x.count) * lanes * sizeof(T);
    const Index chunk =
        steps * step_bytes <= kChunkBytes ? steps : std::max<Index>(1, kChunkBytes / step_bytes);
    for (Index first = 0; first < steps; first += chunk) {
      const auto block_at = [&](Index row) {
        return Block{weight.offset + row * weight.columns + column, weight.columns,
                     dy.from(first, row, lanes), x.from(first, 0, lanes),
                     std::min(chunk, steps - first)};
      };
      if (lanes == 1) {
        in_blocks<4, 2, 1>(dy.count, [&](auto r, Index row) {
          const Index odd = x.count > W ? x.count % W : 0;
          in_blocks<2 * W, W, 1>(x.count - odd,
                                 [&](auto c, Index at) { add_units<r, c>(block_at(row), at); });
          if (odd) add_units<r, W>(block_at(row), x.count - W, W - odd);
        });
        continue;
      }
      const Index fours = x.count & ~3;
      in_blocks<kRowsByFour, 2, 1>(fours ? dy.count : 0, [&](auto r, Index row) {
        for (Index at = 0; at < fours; at += 4) add_lanes<r, 4>(block_at(row), at, lanes, sums_);
      });
      for (Index at = fours; at < x.count; ++at) {
        in_blocks<8, 4, 1>(
            dy.count, [&](auto r, Index row) { add_lanes<r, 1>(block_at(row), at, lanes, sums_); });
      }
    }
  }

 private:
  // A few rows of a matrix, over a chunk of steps.
  struct Block {
    Index offset, row_stride;
    Rows<T> dy, x;
    Index steps;
  };

  bool is_trained(const Parameter& block) const { return block && block.offset >= fixed_; }

  template <class V>
  static TSENGINE_INLINE void add_to(T* sum, V terms) {
    store(sum, load<V>(sum) + terms);
  }

  // A few vectors of columns at a time, for a few vectors of lanes from any steps.
  TSENGINE_NOINLINE void add_transposed(const Parameter& weight, Index column, Rows<T> dy,
                                        Rows<T> x, Index steps, Index lanes) {
    constexpr int kVectors = kRegisters / 8;
    constexpr Index kGroups = kTransposedTerms / W;
    const Index vectors = divide_up(x.count, W);
    for (Index step = 0, lane = 0; step < steps;) {
      Index count = 0, dy_offsets[kGroups], x_offsets[kGroups];
      for (; count < kGroups && step < steps; ++count) {
        dy_offsets[count] = step * dy.stride + lane, x_offsets[count] = step * x.stride + lane;
        if ((lane += W) == lanes) lane = 0, ++step;
      }
      for (Index first = 0, size; first < vectors; first += size) {
        const Index left = vectors - first;  // the last two blocks share them evenly
        size = left <= kVectors ? left : std::min<Index>(kVectors, divide_up(left, 2));
        with_constant<kVectors>(size, [&](auto c) {
          constexpr int C = c;
          // The last vector may overlap the one before it.
          const Index last = std::min<Index>((C - 1) * W, x.count - W - first * W);
          alignas(64) T transposed[kTransposedTerms * C * W];
          for (Index i = 0; i < count * C; ++i) {
            const Index at = first * W + std::min(i % C * W, last);
            transpose_square(x.data + x_offsets[i / C] + at * lanes, lanes,
                             transposed + (i / C * W * C + i % C) * W, C * W);
          }
          in_blocks<C == 1 ? 8 : 6, 4, 2, 1>(dy.count, [&](auto r, Index row) {
            T* corner = sums_ + weight.offset + row * weight.columns + column + first * W;
            add_outer_products<r, C>(corner, weight.columns, last, dy.data + row * lanes, lanes,
                                     dy_offsets, count, transposed);
          });
        });
      }
    }
  }

  // R rows by C vectors of weights, of which the last starts at the column `last`.
  template <int R, int C>
  static TSENGINE_INLINE void add_outer_products(T* corner, Index row_stride, Index last,
                                                 const T* dy, Index lanes, const Index* offsets,
                                                 Index count, const T* x) {
    using V = Vec<T>;
    V sums[R * C] = {};
    for (Index group = 0; group < count; ++group) {
      const T* factors = dy + offsets[group];
      for (const T* end = factors + W; factors < end; factors = opaque(factors + 1), x += C * W) {
        TSENGINE_UNROLL
        for (int i = 0; i < R * C; ++i)
          sums[i] = fma(broadcast<V>(factors[i / C * lanes]), load<V>(x + i % C * W), sums[i]);
      }
    }
    const auto is_new = lane_numbers<T>() >= T((C - 1) * W - last);
    TSENGINE_UNROLL
    for (int i = 0; i < R * C; ++i) {
      T* const row = corner + i / C * row_stride;
      i % C < C - 1 ? add_to(row + i % C * W, sums[i]) : add_to(row + last, is_new ? sums[i] : V{});
    }
  }

  // R rows by `Columns` columns, or with none, by a column of ones.
  template <int R, int Columns>
  TSENGINE_INLINE void add_lanes(const Block& block, Index column, Index lanes, T* gradient) {
    constexpr int C = std::max(1, Columns), B = sizeof(Vec128<T>) / sizeof(T);
    Vec<T> sums[round_up(R * C, B)] = {};
    for (Index step = 0; step < block.steps; ++step) {
      const T *dy = block.dy.from(step, 0, lanes).data, *x = block.x.from(step, column, lanes).data;
      for (const T* end = x + lanes; x < end; x = opaque(x + W), dy = opaque(dy + W)) {
        TSENGINE_UNROLL
        for (int i = 0; i < R * C; ++i) {
          const int r = i % R, c = i / R;  // the rows stay in registers while the columns pass by
          const Vec<T> term = load<Vec<T>>(dy + r * lanes);
          Vec<T>& sum = sums[r * C + c];
          sum = Columns ? fma(term, load<Vec<T>>(x + c * lanes), sum) : sum + term;
        }
      }
    }
    T* const corner = gradient + block.offset + column;
    TSENGINE_UNROLL
    for (int i = 0; i < R * C; i += B) {
      const Vec128<T> totals = sum_lanes_of_each<T>(sums + i);
      if constexpr (C > 1) {
        add_to(corner + i / C * block.row_stride + i % C, totals);
      } else {
        for (int k = 0; k < std::min(B, R); ++k) corner[(i + k) * block.row_stride] += totals[k];
      }
    }
  }

  // The first `done` columns have been added already.
  template <int R, int Columns>
  TSENGINE_INLINE void add_units(const Block& block, Index column, Index done = 0) {
    using V = std::conditional_t<Columns == 1, T, Vec<T>>;
    constexpr int C = divide_up(Columns, W);
    V sums[R * C] = {};
    for (Index step = 0; step < block.steps; ++step) {
      const T *dy = block.dy.from(step, 0, 1).data, *x = block.x.from(step, column, 1).data;
      TSENGINE_UNROLL
      for (int i = 0; i < R * C; ++i)
        sums[i] = fma(broadcast<V>(dy[i / C]), load<V>(x + i % C * W), sums[i]);
    }
    TSENGINE_UNROLL
    for (int i = 0; i < R * C; ++i) {
      if constexpr (Columns == W) sums[i] = lane_numbers<T>() < T(done) ? V{} : sums[i];
      add_to(sums_ + block.offset + i / C * block.row_stride + column + i % C * W, sums[i]);
    }
  }

  Index parameters_, fixed_;
  T* sums_ = nullptr;
};

}}
