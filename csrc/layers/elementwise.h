// Arithmetic on two inputs, where an axis of size one broadcasts.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

template <class T>
class Elementwise : public Layer<T> {
  using Layer<T>::y;
  enum class Operation {
    add,
    subtract,
    multiply,
    divide,
    clamp_min,
    clamp_max,
    greater,
    equal,
    mask
  };
  static constexpr const char* kNames[] = {"add",     "subtract",  "multiply",
                                           "divide",  "clamp_min", "clamp_max",
                                           "greater", "equal",     "mask"};

 public:
  Elementwise(const LayerPlan& plan, const Inputs& inputs, Layout& layout)
      : a_(inputs[0]), b_(inputs[1]), operation_(plan.choice<Operation>("operation", kNames)) {
    const bool overlap = a_.row < b_.row + b_.size() && b_.row < a_.row + a_.size();
    y = overlap ? layout.allocate(plan.steps, plan.width)
                : layout.allocate_in_place_of(a_, plan.steps, plan.width);
    layout.work += 2 * y.size();
    const auto step = [](const Slot& x) { return x.steps > 1 ? x.width : 0; };
    const Loop steps{y.steps, step(a_), step(b_)}, columns{y.width, a_.width > 1, b_.width > 1};
    // Axes along which neither input broadcasts are one contiguous run.
    if (a_.width != b_.width) {
      outer_ = steps, inner_ = columns;
    } else if (a_.steps != b_.steps) {
      inner_ = steps;
    }
    run_ = y.size() / (outer_.count * inner_.count);
  }

  void forward(const Tile<T>& tile) const override {
    const auto give = [&](auto result) {
      const T *a = tile.value(a_), *b = tile.value(b_);
      T* out = tile.value(y);
      each<true>(tile.lanes(), [=](auto zero, Index i, Index j, Index k) {
        using V = decltype(zero);
        store(out + k, V(result(load<V>(a + i), load<V>(b + j), zero)));
      });
    };
    switch (operation_) {
      case Operation::add:
        return give([](auto a, auto b, auto) { return a + b; });
      case Operation::subtract:
        return give([](auto a, auto b, auto) { return a - b; });
      case Operation::multiply:
        return give([](auto a, auto b, auto) { return a * b; });
      case Operation::divide:
        return give([](auto a, auto b, auto) { return a / b; });
      case Operation::clamp_min:
        return give([](auto a, auto b, auto) { return b == b ? at_least(b, a) : b; });
      case Operation::clamp_max:
        return give([](auto a, auto b, auto) { return b == b ? at_most(b, a) : b; });
      case Operation::greater:
        return give([](auto a, auto b, auto zero) { return a > b ? zero + 1 : zero; });
      case Operation::equal:
        return give([](auto a, auto b, auto zero) { return a == b ? zero + 1 : zero; });
      case Operation::mask:
        return give([](auto a, auto b, auto zero) { return b == zero ? zero : a; });
    }
  }

  void backward(Tile<T>& tile) const override {
    const auto to_a = [&](auto gradient) { add_gradient<true>(tile, gradient); };
    const auto to_b = [&](auto gradient) { add_gradient<false>(tile, gradient); };
    const auto unchanged = [](auto dy, auto, auto) { return dy; };
    switch (operation_) {
      case Operation::add:
        return to_a(unchanged), to_b(unchanged);
      case Operation::subtract:
        return to_a(unchanged), to_b([](auto dy, auto, auto) { return -dy; });
      case Operation::multiply:
        to_a([](auto dy, auto, auto b) { return dy * b; });
        return to_b([](auto dy, auto a, auto) { return dy * a; });
      case Operation::divide:
        to_a([](auto dy, auto, auto b) { return dy / b; });
        return to_b([](auto dy, auto a, auto b) { return -dy * (a / b / b); });
      case Operation::clamp_min:
        to_a([](auto dy, auto a, auto b) { return a >= b ? dy : decltype(dy){}; });
        return to_b([](auto dy, auto a, auto b) { return a < b ? dy : decltype(dy){}; });
      case Operation::clamp_max:
        to_a([](auto dy, auto a, auto b) { return a <= b ? dy : decltype(dy){}; });
        return to_b([](auto dy, auto a, auto b) { return a > b ? dy : decltype(dy){}; });
      case Operation::mask:
        return to_a([](auto dy, auto, auto b) { return b == 0 ? decltype(dy){} : dy; });
      case Operation::greater:
      case Operation::equal:
        return;
    }
  }

 private:
  // A loop, with the strides of a and b in rows.
  struct Loop {
    Index count, a, b;
  };

  // Calls f(a zero vector or scalar, the offsets in a, in b and in y). If the calls are
  // `Independent`, a short run is not the innermost loop, whose set-up would outweigh it.
  template <bool Independent, class F>
  TSENGINE_INLINE void each(Index lanes, F f) const {
    const Index run = run_ * lanes, count = inner_.count, a = inner_.a * lanes,
                b = inner_.b * lanes;
    for (Index t = 0; t < outer_.count; ++t) {
      const Index i = t * outer_.a * lanes, j = t * outer_.b * lanes, k = t * count * run;
      if (Independent && run <= 6 * kWidth<T> && count > 1) {
        each_vector<T>(run, [=](auto zero, Index at) {
#pragma GCC unroll 4
          for (Index c = 0; c < count; ++c)
            f(zero, i + c * a + at, j + c * b + at, k + c * run + at);
        });
        continue;
      }
      for (Index c = 0; c < count; ++c) {
        each_vector<T>(run, [=](auto zero, Index at) {
          f(zero, i + c * a + at, j + c * b + at, k + c * run + at);
        });
      }
    }
  }

  template <bool ToA, class Gradient>
  void add_gradient(const Tile<T>& tile, Gradient gradient) const {
    if (!tile.requires_grad(ToA ? a_ : b_)) return;
    const T *a = tile.value(a_), *b = tile.value(b_), *dy = tile.gradient(y);
    T* dx = tile.gradient(ToA ? a_ : b_);
    each<false>(tile.lanes(), [=](auto zero, Index i, Index j, Index k) {
      using V = decltype(zero);
      T* sum = dx + (ToA ? i : j);
      store(sum, V(load<V>(sum) + gradient(load<V>(dy + k), load<V>(a + i), load<V>(b + j))));
    });
  }

  Slot a_, b_;
  Operation operation_;
  Loop outer_{1, 0, 0}, inner_{1, 0, 0};
  Index run_;
};
TSENGINE_LAYER(Elementwise)

}}
