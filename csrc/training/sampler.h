// The example at each position of an epoch. backends/reference/shuffle.py is the definition.
#pragma once

#include "simd/noise.h"

namespace tsengine { namespace {

// A keyed permutation of [0, count), which is computed index by index. A Feistel network permutes
// the smallest square-like grid that holds them, with cycle walking for an index that lands
// outside.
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

  // The examples at `count` positions from `first` on, where count <= Most.
  template <Index Max>
  void fill(Index first, Index count, Index* examples) const {
    Half rows[Max], columns[Max];
    Half row = first / columns_, column = first % columns_;
    for (Index i = 0; i < count; ++i) {
      rows[i] = row, columns[i] = column;
      if (++column == columns_) column = 0, ++row;
    }
    const Shuffle copy = *this;              // a copy, which no store below can alias
    for (const std::uint64_t key : keys_) {  // round by round, to hide each round's latency
      TSENGINE_SIMD
      for (Index i = 0; i < count; ++i) copy.feistel_round(key, rows[i], columns[i]);
    }
    for (Index i = 0; i < count; ++i) {
      while ((examples[i] = Index(rows[i]) * copy.columns_ + columns[i]) >= copy.count_) {
        for (const std::uint64_t key : copy.keys_) copy.feistel_round(key, rows[i], columns[i]);
      }
    }
  }

 private:
  static constexpr int kRounds = 3;

  TSENGINE_INLINE void feistel_round(std::uint64_t key, Half& row, Half& column) const {
    row = add_hash(row, column + Half(key), rows_);
    column = add_hash(column, row + Half(key >> 32), columns_);
  }

  // `value` plus a hash of `by`, modulo `size`.
  static TSENGINE_INLINE Half add_hash(Half value, Half by, Half size) {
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
class Sampler {
 public:
  Sampler(const TrainCall& call, const Array& spans, Index model)
      : first_rows_(call.first_rows.at<Index>(*spans.at<Index>(model, 0))),
        before_(call.counts_before.at<Index>(*spans.at<Index>(model, 0))),
        spans_(*spans.at<Index>(model, 1) - *spans.at<Index>(model, 0)) {}

  Index count() const { return before_[spans_] - before_[0]; }
  void shuffle(Index seed, Index epoch) { shuffle_.emplace(seed, epoch, count()); }

  // The rows of the inputs at `count` positions from `first` on, where count <= Most.
  // Returns true if they are sure to be consecutive.
  template <Index Max>
  bool find(Index first, Index count, Index* rows) const {
    if (shuffle_) {
      shuffle_->fill<Max>(first, count, rows);
    } else {
      std::iota(rows, rows + count, first);
    }
    if (spans_ == 1) {
      const Index start = first_rows_[0];
      for (Index i = 0; i < count; ++i) rows[i] += start;
      return !shuffle_;
    }
    // The binary searches run in lockstep, so that their cache misses overlap.
    Index spans[Max];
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
