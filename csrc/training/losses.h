// Losses and their gradients on a tile's rows. A target that is NaN counts for nothing.
#pragma once

#include "simd/noise.h"
#include "tile/tile.h"

namespace tsengine { namespace {

struct Score {
  double loss = 0, targets = 0;

  void operator+=(const Score& other) { loss += other.loss, targets += other.targets; }
  double mean() const { return loss / targets; }
};

template <class T>
class Loss {
 public:
  explicit Loss(const Recipe& recipe)
      : classifies_(recipe.loss == "cross_entropy"),
        kinked_(recipe.loss == "mae" || recipe.loss == "pinball"),
        gain_(recipe.loss == "mse" ? 2 : 1),
        limit_(recipe.loss == "huber" ? recipe.delta : std::numeric_limits<double>::infinity()),
        above_(recipe.loss == "pinball" ? 1 - recipe.quantile : 1),
        below_(recipe.loss == "pinball" ? -recipe.quantile : -1) {}

  // Scores the oldest values of `output` against `targets`, and writes their gradient.
  Score score(const Tile<T>& tile, const Slot& output, const Slot& targets) const {
    if (classifies_) {
      Score total;
      for (Index step = 0; step < output.steps; ++step) {
        total += cross_entropy(tile, output.step(step), tile.value(targets.step(step)));
      }
      return total;
    }
    const Values values{tile.value(output), tile.value(targets), tile.gradient(output),
                        tile.size(targets)};
    if (kinked_) {
      return by_error(values, [above = above_, below = below_](auto error, auto& slope) {
        using V = decltype(error);
        slope = error > 0 ? broadcast<V>(above) : error < 0 ? broadcast<V>(below) : V{};
        return slope * error;
      });
    }
    return by_error(values, [gain = gain_, limit = limit_](auto error, auto& slope) {
      using V = decltype(error);
      const V held = at_most(broadcast<V>(limit), at_least(broadcast<V>(-limit), error));
      slope = gain * held;
      return slope * (error - T(0.5) * held);
    });
  }

 private:
  struct Values {
    const T *y, *targets;
    T* dy;
    Index count;
  };

  // `loss(error, slope)` sets the slope. Both are zero where the error is.
  template <class Function>
  static Score by_error(Values values, Function loss) {
    const auto add = [=](Index i, auto& losses, auto& targets) {
      using V = std::remove_reference_t<decltype(losses)>;
      const V target = load<V>(values.targets + i);
      V slope;
      losses += loss(target == target ? load<V>(values.y + i) - target : V{}, slope);
      targets += target == target ? broadcast<V>(T(1)) : V{};
      store(values.dy + i, slope);
    };
    Vec<T> losses{}, targets{};
    Index i = 0;
    for (; i + kWidth<T> <= values.count; i += kWidth<T>) add(i, losses, targets);
    T all_losses = sum_lanes<T>(losses), all_targets = sum_lanes<T>(targets);
    for (; i < values.count; ++i) add(i, all_losses, all_targets);
    return {all_losses, all_targets};
  }

  static Score cross_entropy(const Tile<T>& tile, const Slot& scores, const T* classes) {
    const Index lanes = tile.lanes();
    const T* y = tile.value(scores);
    T* dy = tile.gradient(scores);
    T top[kMaxLanes<T>], sum[kMaxLanes<T>], loss[kMaxLanes<T>];
    const auto each = [&](auto visit) {
      for (Index k = 0; k < scores.width; ++k) {
        TSENGINE_SIMD
        for (Index lane = 0; lane < lanes; ++lane) visit(k * lanes + lane, lane, T(k));
      }
    };
    for (Index lane = 0; lane < lanes; ++lane) top[lane] = y[lane], sum[lane] = loss[lane] = 0;
    each([&](Index i, Index lane, T) { top[lane] = at_least(top[lane], y[i]); });
    each([&](Index i, Index lane, T k) {
      dy[i] = top[lane] - y[i];
      loss[lane] += classes[lane] == k ? dy[i] : 0;
    });
    apply<Decay>(dy, dy, tile.size(scores));
    each([&](Index i, Index lane, T) { sum[lane] += dy[i]; });
    each([&](Index i, Index lane, T k) {
      const T gradient = dy[i] / sum[lane] - (classes[lane] == k ? 1 : 0);
      dy[i] = classes[lane] == classes[lane] ? gradient : 0;
    });
    TSENGINE_SIMD
    for (Index lane = 0; lane < lanes; ++lane) {
      loss[lane] += sum[lane] == sum[lane] ? logarithm(sum[lane]) : sum[lane];
    }
    Score total;
    for (Index lane = 0; lane < lanes; ++lane) {
      if (classes[lane] == classes[lane]) total += {loss[lane], 1};
    }
    return total;
  }

  bool classifies_, kinked_;
  T gain_, limit_;   // of the squared loss, which is linear past the limit
  T above_, below_;  // the slopes of the kinked one
};

}}
