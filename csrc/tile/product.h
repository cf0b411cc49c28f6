// The one matrix product under every layer. It is computed in three ways, as lanes are assigned.
//
// Each sums bias, second bias, first term and second term, column by column, in that order. So
// all three give the same bits.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// A view of weights, by their position in a model's row.
struct Matrix {
  Index offset, row_stride, column_stride;

  Matrix from(Index row, Index column = 0) const {
    return {offset + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// Rounding adds up along a sum. Past `kLongSum` terms, those of one sign would break parity, so
// chunks of them are summed first.
constexpr Index kLongSum = 192, kChunk = 128;

// y = biases + matrices times inputs, where y and the inputs are rows of a tile.
template <class T>
struct Product {
  struct Term {
    Matrix matrix;
    const T* x;
    Index columns;
    Index stride;  // in rows, from one column's x to the next
  };

  T* y;
  Index rows, columns = 0;
  Index biases[2];
  Term terms[2];
  int bias_count = 0, term_count = 0;
  bool relu = false, scaled = false;
  T scale = 1;
  Index addend_stride = 1;
  const T *addend = nullptr, *relu_output = nullptr;

  Product(T* y, Index rows) : y(y), rows(rows) {}

  Product& plus(const Parameter& bias, Index first_row = 0) {
    if (bias) biases[bias_count++] = bias.offset + first_row;
    return *this;
  }
  // A null x stands for zeros. Their columns count, so that the sum is cut into the same chunks.
  Product& plus(Matrix matrix, const T* x, Index count, Index stride = 1) {
    if (x && count > 0) terms[term_count++] = {matrix, x, count, stride};
    columns += count;
    return *this;
  }
  Product& with_relu(bool wanted) {
    relu = wanted;
    return *this;
  }
  // Stores `by` times the result, or adds that to what y holds.
  Product& times(T by, bool added_to_y) {
    scale = by, scaled = true, addend = added_to_y ? y : nullptr;
    return *this;
  }
  // Adds these rows, if there are any, to the result.
  Product& added_to(const T* rows, Index stride = 1) {
    addend = rows, addend_stride = stride;
    return *this;
  }
  Product& added_to_y() { return added_to(y); }
  // Applies the backward pass of a ReLU that gave `output`, which is laid out like y.
  Product& through_relu(const T* output) {
    relu_output = output;
    return *this;
  }
};

}}
