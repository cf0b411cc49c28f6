// Losses and their gradients on a tile's rows. A NaN target is missing, and is ignored.
#pragma once

#include "simd/noise.h"
#include "tile/tile.h"

namespace tsengine { namespace {

struct LossSum {
  double loss = 0, targets = 0;

  void operator+=(const LossSum& other) { loss += other.loss, targets += other.targets; }
  double mean() const { return loss / targets; }
};

template <class T>
class Loss {
 public:
  explicit Loss(const TrainOptions& options)
      : classifies_(options.loss == "cross_entropy"),
        factor_(options.loss == "mse" ? 2 : 1),
        limit_(options.loss == "huber" ? options.delta : std::numeric_limits<double>::infinity()),
        slopes_(slopes_of(options)) {}

  // The loss of the first values of `output` against `targets`. It also writes their gradient.
  LossSum compute(const Tile<T>& tile, const Slot& output, const Slot& targets) const {
    if (classifies_) {
      LossSum total;
      for (Index step = 0; step < output.steps; ++step) {
        total += cross_entropy(tile, output.step(step), tile.value(targets.step(step)));
      }
      return total;
    }
    const Values values{tile.value(output), tile.value(targets), tile.gradient(output),
                        tile.size(targets)};
    if (slopes_.size() == 1) return piecewise_linear(values, slopes_[0]);
    if (slopes_.size() > 1) {
      LossSum total;
      for (Index row = 0, lanes = tile.lanes(); row < targets.size(); ++row) {
        total += piecewise_linear(values.part(row * lanes, lanes), slopes_[row % slopes_.size()]);
      }
      return total;
    }
    return by_error(values, [factor = factor_, limit = limit_](auto error, auto& slope) {
      using V = decltype(error);
      const V clamped = at_most(broadcast<V>(limit), at_least(broadcast<V>(-limit), error));
      slope = factor * clamped;
      return slope * (error - T(0.5) * clamped);
    });
  }

 private:
  struct Values {
    const T *y, *targets;
    T* dy;
    Index count;

    Values part(Index first, Index n) const { return {y + first, targets + first, dy + first, n}; }
  };

  struct Slopes {
    T above, below;  // the target
  };

  static std::vector<Slopes> slopes_of(const TrainOptions& options) {
    std::vector<Slopes> slopes;
    if (options.loss == "mae") slopes.push_back({1, -1});
    if (options.loss == "pinball") {
      for (const double level : options.quantiles) slopes.push_back({T(1 - level), T(-level)});
    }
    return slopes;
  }

  static LossSum piecewise_linear(Values values, Slopes slopes) {
    return by_error(values, [above = slopes.above, below = slopes.below](auto error, auto& slope) {
      using V = decltype(error);
      slope = error > 0 ? broadcast<V>(above) : error < 0 ? broadcast<V>(below) : V{};
      return slope * error;
    });
  }

  // `loss(error, slope)` sets the slope. Both are zero where the error is.
  template <class Function>
  static LossSum by_error(Values values, Function loss) {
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

  static LossSum cross_entropy(const Tile<T>& tile, const Slot& scores, const T* classes) {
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
    apply<ExpOfNegative>(dy, dy, tile.size(scores));
    each([&](Index i, Index lane, T) { sum[lane] += dy[i]; });
    each([&](Index i, Index lane, T k) {
      const T gradient = dy[i] / sum[lane] - (classes[lane] == k ? 1 : 0);
      dy[i] = classes[lane] == classes[lane] ? gradient : 0;
    });
    TSENGINE_SIMD
    for (Index lane = 0; lane < lanes; ++lane) {
      loss[lane] += sum[lane] == sum[lane] ? logarithm(sum[lane]) : sum[lane];
    }
    LossSum total;
    for (Index lane = 0; lane < lanes; ++lane) {
      if (classes[lane] == classes[lane]) total += {loss[lane], 1};
    }
    return total;
  }

  bool classifies_;
  T factor_, limit_;            // of the squared loss, which is linear past the limit
  std::vector<Slopes> slopes_;  // of MAE or the pinball loss, for all outputs or for each
};

}}
