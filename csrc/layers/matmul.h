// The product of two inputs. Each lane has its own pair of matrices.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class MatMul : public Layer<T> {
  using Layer<T>::y;

 public:
  MatMul(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : a_(inputs[0]), b_(inputs[1]), groups_(plan.option("groups")) {
    layout.save_if_costly(2 * a_.width);
    y = layout.allocate(plan.steps, plan.width);
    layout.work += 2.0 * y.size() * a_.width;
  }

  void forward(const Tile<T>& tile) const override {
    std::fill_n(tile.value(y), tile.size(y), T(0));
    add_products(matrices(tile.value(y), y, tile), matrices(tile.value(a_), a_, tile),
                 matrices(tile.value(b_), b_, tile), tile.lanes());
  }

  void backward(Tile<T>& tile) const override {
    const Matrices dy = matrices(tile.gradient(y), y, tile);
    if (tile.requires_grad(a_)) {
      add_products(matrices(tile.gradient(a_), a_, tile), dy,
                   matrices(tile.value(b_), b_, tile).transposed(), tile.lanes());
    }
    if (tile.requires_grad(b_)) {
      add_products(matrices(tile.gradient(b_), b_, tile),
                   matrices(tile.value(a_), a_, tile).transposed(), dy, tile.lanes());
    }
  }

 private:
  // One matrix for each group.
  struct Matrices {
    T* data;
    Index rows, columns, group_stride, row_stride, column_stride;

    Matrices transposed() const {
      return {data, columns, rows, group_stride, column_stride, row_stride};
    }
    T* at(Index row, Index column) const {
      return data + row * row_stride + column * column_stride;
    }
    Matrices from(Index group, Index row, Index column) const {
      Matrices rest = *this;
      rest.data = at(row, column) + group * group_stride;
      return rest;
    }
  };

  Matrices matrices(T* data, const Slot& slot, const Tile<T>& tile) const {
    const Index rows = slot.steps / groups_, row_stride = slot.width * tile.lanes();
    return {data, rows, slot.width, rows * row_stride, row_stride, tile.lanes()};
  }

  // c += a b, in blocks of sums that stay in registers. A lone row goes along the longer side.
  void add_products(Matrices c, Matrices a, Matrices b, Index lanes) const {
    if (c.rows > c.columns)
      return add_products(c.transposed(), b.transposed(), a.transposed(), lanes);
    for (Index group = 0; group < groups_; ++group) {
      in_blocks<kRegisters / 8, 1>(c.rows, [&](auto rows, Index row) {
        constexpr int R = rows;
        in_blocks<R == 1 ? 8 : 4, 4, 1>(c.columns, [&](auto columns, Index column) {
          add_block<R, columns>(c.from(group, row, column), a.from(group, row, 0),
                                b.from(group, 0, column), lanes);
        });
      });
    }
  }

  template <int R, int N>
  static TSENGINE_INLINE void add_block(Matrices c, Matrices a, Matrices b, Index lanes) {
    each_vector<T>(lanes, [&](auto zero, Index lane) __attribute__((always_inline)) {
      using V = decltype(zero);
      for (Index first = 0; first < a.columns; first += kChunk) {
        V sums[R * N] = {};
        for (Index k = first; k < std::min(first + kChunk, a.columns); ++k) {
          const T *left = a.at(0, k) + lane, *right = b.at(k, 0) + lane;
          TSENGINE_UNROLL
          for (int i = 0; i < R * N; ++i) {
            sums[i] = fma(load<V>(left + i / N * a.row_stride),
                          load<V>(right + i % N * b.column_stride), sums[i]);
          }
        }
        TSENGINE_UNROLL
        for (int i = 0; i < R * N; ++i) {
          T* const to = c.at(i / N, i % N) + lane;
          store(to, V(load<V>(to) + sums[i]));
        }
      }
    });
  }

  Slot a_, b_;
  Index groups_;
};
TSENGINE_LAYER(MatMul)

}}
