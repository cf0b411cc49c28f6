// Which example comes at each place of an epoch. backends/reference/shuffle.py is the definition.
#pragma once

#include "simd/noise.h"

namespace tsengine { namespace {

// A keyed permutation of [0, count), which gives any place without the others. A Feistel network
// permutes a rectangle that just holds them, and a place that lands outside goes through again.
class Shuffle {
  using Half = std::uint32_t;

 public:
  Shuffle(Index seed, Index epoch, Index count)
      : count_(count),
        rows_(Half(std::ceil(std::sqrt(double(count))))),
        columns_(Half(divide_up(count, rows_))) {
    const std::uint64_t key = split(split(seed, 1), epoch);
    for (int round = 0; round < kRounds; ++round) keys_[round] = split(key, round);
  }

  // The examples at `count` places from `first` on, where count <= Most.
  template <Index Most>
  void fill(Index first, Index count, Index* examples) const {
    Half rows[Most], columns[Most];
    Half row = first / columns_, column = first % columns_;
    for (Index i = 0; i < count; ++i) {
      rows[i] = row, columns[i] = column;
      if (++column == columns_) column = 0, ++row;
    }
    const Shuffle own = *this;               // a copy, which no store below can change
    for (const std::uint64_t key : keys_) {  // round by round, so that vectors do not wait
      TSENGINE_SIMD
      for (Index i = 0; i < count; ++i) own.turn(key, rows[i], columns[i]);
    }
    for (Index i = 0; i < count; ++i) {
      while ((examples[i] = Index(rows[i]) * own.columns_ + columns[i]) >= own.count_) {
        for (const std::uint64_t key : own.keys_) own.turn(key, rows[i], columns[i]);
      }
    }
  }

 private:
  static constexpr int kRounds = 3;

  TSENGINE_INLINE void turn(std::uint64_t key, Half& row, Half& column) const {
    row = moved(row, column + Half(key), rows_);
    column = moved(column, row + Half(key >> 32), columns_);
  }

  // `value` plus a hash of `by`, modulo `size`.
  static TSENGINE_INLINE Half moved(Half value, Half by, Half size) {
    by *= 0x9E3779B1;
    by = (by ^ (by >> 15)) * 0x85EBCA6B;
    value += Half(std::uint64_t(by) * size >> 32);
    return std::min(value, value - size);  // which wraps unless value >= size
  }

  Index count_;
  Half rows_, columns_;
  std::uint64_t keys_[kRounds];
};

// One model's examples for training, or for validation.
class Examples {
 public:
  Examples(const TrainCall& call, const Array& spans, Index model)
      : first_rows_(call.first_rows.at<Index>(*spans.at<Index>(model, 0))),
        before_(call.counts_before.at<Index>(*spans.at<Index>(model, 0))),
        spans_(*spans.at<Index>(model, 1) - *spans.at<Index>(model, 0)) {}

  Index count() const { return before_[spans_] - before_[0]; }
  void shuffle(Index seed, Index epoch) { shuffle_.emplace(seed, epoch, count()); }

  // The rows of the inputs at `count` places from `first` on, where count <= Most.
  // Returns true if they are sure to be consecutive.
  template <Index Most>
  bool find(Index first, Index count, Index* rows) const {
    if (shuffle_) {
      shuffle_->fill<Most>(first, count, rows);
    } else {
      std::iota(rows, rows + count, first);
    }
    if (spans_ == 1) {
      const Index start = first_rows_[0];
      for (Index i = 0; i < count; ++i) rows[i] += start;
      return !shuffle_;
    }
    // The binary searches go in step, so that their cache misses overlap.
    Index spans[Most];
    for (Index i = 0; i < count; ++i) spans[i] = 0, rows[i] += before_[0];
    for (Index left = spans_; left > 1; left -= left / 2) {
      for (Index i = 0; i < count; ++i) {
        spans[i] += (before_[spans[i] + left / 2] <= rows[i]) * (left / 2);
      }
    }
    for (Index i = 0; i < count; ++i) rows[i] += first_rows_[spans[i]] - before_[spans[i]];
    return false;
  }

 private:
  const Index *first_rows_, *before_;
  Index spans_;
  std::optional<Shuffle> shuffle_;
};

}}
