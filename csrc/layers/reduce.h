// Sums, means and maxima along time or along the width.
#pragma once

#include "layers/base.h"
#include "simd/doubles.h"

namespace tsengine { namespace {

template <class T>
class Reduce : public Layer<T> {
  using Layer<T>::y;
  enum class Operation { sum, mean, mean_abs, mean_square, max };
  static constexpr const char* kNames[] = {"sum", "mean", "mean_abs", "mean_square", "max"};

 public:
  Reduce(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : x_(inputs[0]), operation_(plan.choice<Operation>("operation", kNames)) {
    y = layout.allocate(plan.steps, plan.width);
    terms_ = x_.size() / y.size(), divisor_ = operation_ == Operation::sum ? 1 : terms_;
    layout.work += 2 * x_.size();
  }

  void forward(const Tile<T>& tile) const override {
    if (operation_ == Operation::max) return maximum(tile);
    if (operation_ == Operation::mean_square) return sum(tile, [](auto x) { return x * x; });
    if (operation_ == Operation::mean_abs) return sum(tile, [](auto x) { return at_least(-x, x); });
    sum(tile, [](auto x) { return x; });
  }

  void backward(Tile<T>& tile) const override {
    if (operation_ == Operation::max) return share_among_maxima(tile);
    if (operation_ == Operation::mean_square)
      return spread(tile, [](auto dy, auto x) { return 2 * dy * x; });
    if (operation_ != Operation::mean_abs) return spread(tile, [](auto dy, auto) { return dy; });
    spread(tile, [](auto dy, auto x) { return x > 0 ? dy : x < 0 ? -dy : decltype(x){}; });
  }

 private:
  // Calls f(a zero vector or scalar, offset in y, offset of its first term in x, terms' stride).
  template <class F>
  TSENGINE_INLINE void each_result(Index lanes, F f) const {
    const Index n = y.width * lanes, terms = terms_;
    for (Index step = 0; step < y.steps; ++step) {
      each_vector<T>(n,
                     [=](auto zero, Index i) { f(zero, step * n + i, step * terms * n + i, n); });
    }
  }

  // Eight terms at a time are added in pairs, and those sums in double, so long windows lose
  // nothing.
  template <class Term>
  void sum(const Tile<T>& tile, Term term) const {
    const T* x = tile.value(x_);
    T* out = tile.value(y);
    each_result(
        tile.lanes(), [=, terms = terms_, by = divisor_](auto zero, Index to, Index from, Index n) {
          using V = decltype(zero);
          if (terms == 1) return store(out + to, V(term(load<V>(x + from))));
          Doubles<V, T> total(zero);
          in_blocks<8, 4, 2, 1>(terms, [&](auto count, Index first) __attribute__((always_inline)) {
            total += Doubles<V, T>(pairwise_sum<count, V>(x + from + first * n, n, term));
          });
          store(out + to, total.divided_by(by));
        });
  }

  template <int Count, class V, class Term>
  static TSENGINE_INLINE V pairwise_sum(const T* x, Index stride, Term term) {
    if constexpr (Count == 1) {
      return term(load<V>(x));
    } else {
      return pairwise_sum<Count / 2, V>(x, stride, term) +
             pairwise_sum<Count / 2, V>(x + Count / 2 * stride, stride, term);
    }
  }

  void maximum(const Tile<T>& tile) const {
    const T* x = tile.value(x_);
    T* out = tile.value(y);
    each_result(tile.lanes(), [=, terms = terms_](auto top, Index to, Index from, Index n) {
      top = load<decltype(top)>(x + from);
      for (Index k = 1; k < terms; ++k) {
        const auto value = load<decltype(top)>(x + from + k * n);
        top = value == value ? at_least(value, top) : value;
      }
      store(out + to, top);
    });
  }

  // Adds gradient(dy / divisor, x) to that of each term.
  template <class Gradient>
  void spread(const Tile<T>& tile, Gradient gradient) const {
    const T *x = tile.value(x_), *dy = tile.gradient(y), weight = T(1 / divisor_);
    T* dx = tile.gradient(x_);
    each_result(tile.lanes(), [=, terms = terms_](auto zero, Index to, Index from, Index n) {
      using V = decltype(zero);
      const V share = weight * load<V>(dy + to);
      for (Index k = 0; k < terms; ++k, from += n)
        store(dx + from, V(load<V>(dx + from) + gradient(share, load<V>(x + from))));
    });
  }

  void share_among_maxima(const Tile<T>& tile) const {
    const T *x = tile.value(x_), *out = tile.value(y), *dy = tile.gradient(y);
    T* dx = tile.gradient(x_);
    each_result(tile.lanes(), [=, terms = terms_](auto zero, Index to, Index from, Index n) {
      using V = decltype(zero);
      const auto wins = [=](Index k) {
        return load<V>(x + from + k * n) == load<V>(out + to) ? zero + 1 : zero;
      };
      V count = zero;
      for (Index k = 0; k < terms; ++k) count += wins(k);
      const V share = load<V>(dy + to) / count;
      for (Index k = 0; k < terms; ++k)
        store(dx + from + k * n, V(load<V>(dx + from + k * n) + share * wins(k)));
    });
  }

  Slot x_;
  Operation operation_;
  Index terms_;
  double divisor_;
};
TSENGINE_LAYER(Reduce)

}}
