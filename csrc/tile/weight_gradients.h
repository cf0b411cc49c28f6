// The gradient of one model's weights, summed over tiles.
#pragma once

#include "tile/product.h"

namespace tsengine { namespace {

// `count` rows of a tile, and the same again every `stride` values for each further step.
template <class T>
struct Rows {
  const T* data;
  Index count, stride;
};

// Each weight keeps a whole vector of sums, so that lanes are added up once, at the end.
template <class T>
class WeightGradients {
  static constexpr Index W = kWidth<T>;

 public:
  explicit WeightGradients(Index parameters) : parameters_(parameters), sums_(parameters * W) {}

  void clear() { std::fill_n(sums_.data(), parameters_ * W, T(0)); }

  void write(T* gradient) const {
    for (Index i = 0; i < parameters_; ++i) gradient[i] = sum_lanes<T>(load<Vec<T>>(sum(i)));
  }

  void add_bias(const Parameter& bias, Index first_row, Rows<T> dy, Index steps, Index lanes) {
    for (Index row = 0; bias && row < dy.count; ++row) {
      Vec<T> total{};
      for (Index step = 0; step < steps; ++step) {
        const T* values = dy.data + step * dy.stride + row * lanes;
        for (Index lane = 0; lane < lanes; lane += W) total += load<Vec<T>>(values + lane);
      }
      add_to(bias.offset + first_row + row, total);
    }
  }

  // matrix[row][column] += dy[row] * x[column], over lanes and steps.
  TSENGINE_NOINLINE void add_matrix(Matrix matrix, Rows<T> dy, Rows<T> x, Index steps,
                                    Index lanes) {
    // Each block passes over all the steps of a stretch, which must stay in the L2 cache.
    const Index stretch =
        std::max<Index>(1, kStretchBytes / ((dy.count + x.count) * lanes * sizeof(T)));
    for (Index first = 0; first < steps; first += stretch) {
      in_blocks<4, 2, 1>(dy.count, [&](auto r, Index row) {
        in_blocks<3, 2, 1>(x.count, [&](auto c, Index column) {
          add_block<r, c>(matrix.from(row, column), dy.data + first * dy.stride + row * lanes,
                          dy.stride, x.data + first * x.stride + column * lanes, x.stride,
                          std::min(stretch, steps - first), lanes);
        });
      });
    }
  }

 private:
  static constexpr Index kStretchBytes = 128 << 10;

  T* sum(Index parameter) const { return sums_.data() + parameter * W; }
  TSENGINE_INLINE void add_to(Index parameter, Vec<T> terms) {
    store(sum(parameter), load<Vec<T>>(sum(parameter)) + terms);
  }

  template <int R, int C>
  void add_block(Matrix matrix, const T* dy, Index dy_stride, const T* x, Index x_stride,
                 Index steps, Index lanes) {
    Vec<T> sums[R * C] = {};
    for (Index step = 0; step < steps; ++step, dy += dy_stride, x += x_stride) {
      for (Index lane = 0; lane < lanes; lane += W) {
        TSENGINE_UNROLL
        for (int i = 0; i < R * C; ++i) {
          sums[i] = fma(load<Vec<T>>(dy + i / C * lanes + lane),
                        load<Vec<T>>(x + i % C * lanes + lane), sums[i]);
        }
      }
    }
    TSENGINE_UNROLL
    for (int i = 0; i < R * C; ++i) add_to(matrix.from(i / C, i % C).offset, sums[i]);
  }

  Index parameters_;
  Buffer<T> sums_;
};

}}
