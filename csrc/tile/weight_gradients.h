// The gradient of one model's weights, summed over tiles.
#pragma once

#include "simd/rows.h"
#include "tile/product.h"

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

// Each weight keeps a whole vector of sums, so that lanes are added up once, at the end. A tile of
// one lane adds to plain sums instead, and fills its vectors with neighbouring weights.
template <class T>
class WeightGradients {
  static constexpr Index W = kWidth<T>;
  // Each block passes over all the steps of a stretch, which must stay in the L2 cache.
  static constexpr Index kStretchBytes = 128 << 10;

 public:
  explicit WeightGradients(Index parameters) : parameters_(parameters), by_lane_(parameters * W) {}

  // Sums go to `gradient`, where `finish` completes them.
  void start(T* gradient) {
    std::fill_n(plain_ = gradient, parameters_, T(0));
    lanes_used_ = false;
  }

  void finish() const {
    for (Index i = 0; lanes_used_ && i < parameters_; ++i) {
      plain_[i] += sum_lanes<T>(load<Vec<T>>(by_lane_.data() + i * W));
    }
  }

  void add_bias(const Parameter& bias, Rows<T> dy, Index steps, Index lanes) {
    if (!bias) return;
    if (lanes == 1) {
      for (Index step = 0; step < steps; ++step)
        add(dy.from(step, 0, 1).data, plain_ + bias.offset, dy.count);
      return;
    }
    use_lanes();
    for (Index step = 0; step < steps; ++step) {
      for (Index row = 0; row < dy.count; ++row) {
        const T* values = dy.from(step, row, lanes).data;
        Vec<T> total = load<Vec<T>>(values);
        for (Index lane = W; lane < lanes; lane += W) total += load<Vec<T>>(values + lane);
        add_to(by_lane_.data() + (bias.offset + row) * W, total);
      }
    }
  }

  // weight[r][column + c] += dy[r] * x[c], over lanes and steps.
  TSENGINE_NOINLINE void add_matrix(const Parameter& weight, Index column, Rows<T> dy, Rows<T> x,
                                    Index steps, Index lanes) {
    if (lanes > 1) use_lanes();
    const Index stretch =
        std::max<Index>(1, kStretchBytes / ((dy.count + x.count) * lanes * sizeof(T)));
    for (Index first = 0; first < steps; first += stretch) {
      in_blocks<4, 2, 1>(dy.count, [&](auto r, Index row) {
        const Block block{weight.offset + row * weight.columns + column, weight.columns,
                          dy.from(first, row, lanes), x.from(first, 0, lanes),
                          std::min(stretch, steps - first)};
        if (lanes > 1) {
          in_blocks<3, 2, 1>(x.count, [&](auto c, Index at) { add_lanes<r, c>(block, at, lanes); });
        } else {
          in_blocks<2 * W, W, 1>(x.count, [&](auto c, Index at) { add_units<r, c>(block, at); });
        }
      });
    }
  }

 private:
  // A few rows of a matrix, over a stretch of steps.
  struct Block {
    Index offset, row_stride;
    Rows<T> dy, x;
    Index steps;
  };

  template <class V>
  static TSENGINE_INLINE void add_to(T* sum, V terms) {
    store(sum, load<V>(sum) + terms);
  }

  void use_lanes() {
    if (!std::exchange(lanes_used_, true)) std::fill_n(by_lane_.data(), parameters_ * W, T(0));
  }

  template <int R, int C>
  TSENGINE_INLINE void add_lanes(const Block& block, Index column, Index lanes) {
    Vec<T> sums[R * C] = {};
    for (Index step = 0; step < block.steps; ++step) {
      const T *dy = block.dy.from(step, 0, lanes).data, *x = block.x.from(step, column, lanes).data;
      for (const T* end = x + lanes; x < end; x = opaque(x + W), dy = opaque(dy + W)) {
        TSENGINE_UNROLL
        for (int i = 0; i < R * C; ++i) {
          sums[i] = fma(load<Vec<T>>(dy + i / C * lanes), load<Vec<T>>(x + i % C * lanes), sums[i]);
        }
      }
    }
    T* row = by_lane_.data() + (block.offset + column) * W;
    TSENGINE_UNROLL
    for (int r = 0; r < R; ++r, row = opaque(row + block.row_stride * W)) {
      TSENGINE_UNROLL
      for (int c = 0; c < C; ++c) add_to(row + c * W, sums[r * C + c]);
    }
  }

  template <int R, int Columns>
  TSENGINE_INLINE void add_units(const Block& block, Index column) {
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
      add_to(plain_ + block.offset + i / C * block.row_stride + column + i % C * W, sums[i]);
    }
  }

  Index parameters_;
  Buffer<T> by_lane_;
  T* plain_ = nullptr;
  bool lanes_used_ = false;
};

}}
