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
    T* at(Index group, Index row, Index column) const {
      return data + group * group_stride + row * row_stride + column * column_stride;
    }
  };

  Matrices matrices(T* data, const Slot& slot, const Tile<T>& tile) const {
    const Index rows = slot.steps / groups_, row_stride = slot.width * tile.lanes();
    return {data, rows, slot.width, rows * row_stride, row_stride, tile.lanes()};
  }

  // c += a b, a few sums at a time along the longer side of c.
  void add_products(Matrices c, Matrices a, Matrices b, Index lanes) const {
    if (c.rows > c.columns)
      return add_products(c.transposed(), b.transposed(), a.transposed(), lanes);
    for (Index group = 0; group < groups_; ++group) {
      for (Index row = 0; row < c.rows; ++row) {
        in_blocks<8, 4, 1>(c.columns, [&](auto count, Index column) {
          add_block<count>(c.at(group, row, column), c.column_stride, a.at(group, row, 0), a,
                           b.at(group, 0, column), b, lanes);
        });
      }
    }
  }

  template <int N>
  static TSENGINE_INLINE void add_block(T* to, Index stride, const T* row, const Matrices& a,
                                        const T* columns, const Matrices& b, Index lanes) {
    each_vector<T>(lanes, [&](auto zero, Index lane) {
      using V = decltype(zero);
      for (Index first = 0; first < a.columns; first += kChunk) {
        V sums[N] = {};
        for (Index k = first; k < std::min(first + kChunk, a.columns); ++k) {
          const V factor = load<V>(row + k * a.column_stride + lane);
          const T* others = columns + k * b.row_stride + lane;
          TSENGINE_UNROLL
          for (int n = 0; n < N; ++n)
            sums[n] = fma(factor, load<V>(others + n * b.column_stride), sums[n]);
        }
        TSENGINE_UNROLL
        for (int n = 0; n < N; ++n)
          store(to + n * stride + lane, V(load<V>(to + n * stride + lane) + sums[n]));
      }
    });
  }

  Slot a_, b_;
  Index groups_;
};
TSENGINE_LAYER(MatMul)

}}
