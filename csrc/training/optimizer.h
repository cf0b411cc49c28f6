// Clipping, Adam and SGD with torch's arithmetic, and the learning-rate schedules.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// The learning rate's multiplier at each step, as in torch's CosineAnnealingLR and OneCycleLR.
class LrSchedule {
 public:
  explicit LrSchedule(const std::string& name)
      : constant_(name == "constant"), cycles_(name == "one_cycle") {}

  double factor(Index step, Index total) const {
    if (constant_) return 1;
    if (!cycles_) return anneal(1, 0, double(step) / total);
    const double peak = 0.3 * total - 1;
    if (step <= peak) return anneal(1 / 25.0, 1, step / peak);
    return anneal(1, 1 / 25e4, (step - peak) / (total - 1 - peak));
  }

 private:
  static double anneal(double start, double end, double progress) {
    return end + (start - end) / 2 * (std::cos(kPi * progress) + 1);
  }

  bool constant_, cycles_;
};

template <class T>
class Optimizer {
 public:
  Optimizer(const TrainOptions& options, Index count)
      : options_(options),
        adam_(options.optimizer != "sgd"),
        decoupled_(options.optimizer == "adamw"),
        count_(count),
        mean_(count),
        square_(count) {}

  void start() {
    std::fill_n(mean_.data(), count_, T(0));
    std::fill_n(square_.data(), count_, T(0));
    powers_[0] = powers_[1] = 1;
  }

  // Steps along `scale` times the gradient. If that is not finite, returns false instead.
  bool step(T* weights, const T* gradient, double scale, double lr) {
    const double squares = sum_of_squares(gradient);
    if (!std::isfinite(squares)) return false;
    if (options_.clip > 0)
      scale *= std::min(1.0, options_.clip / (scale * std::sqrt(squares) + 1e-6));
    if (adam_) {
      adam(weights, gradient, scale, lr);
    } else {
      sgd(weights, gradient, scale, lr);
    }
    return true;
  }

 private:
  // In T, and again in double if that overflows.
  double sum_of_squares(const T* x) const {
    constexpr Index W = kWidth<T>;
    Vec<T> sums[4] = {};
    in_blocks<4, 1>(count_ / W, [&](auto vectors, Index at) {
      for (int i = 0; i < vectors; ++i) {
        const Vec<T> values = load<Vec<T>>(x + (at + i) * W);
        sums[i] = fma(values, values, sums[i]);
      }
    });
    T total = sum_lanes<T>((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (Index i = count_ / W * W; i < count_; ++i) total += x[i] * x[i];
    return std::isfinite(total)
               ? total
               : std::inner_product(x, x + count_, x, 0.0, std::plus(), std::multiplies<double>());
  }

  void adam(T* weights, const T* gradient, T scale, double lr) {
    const auto [first, second] = options_.betas;
    powers_[0] *= first, powers_[1] *= second;
    const T size = lr / (1 - powers_[0]), correction = 1 / std::sqrt(1 - powers_[1]);
    const T decay = decoupled_ ? 0 : options_.weight_decay, eps = options_.eps;
    const T decay_factor = decoupled_ ? 1 - lr * options_.weight_decay : 1;
    const T one_minus_beta1 = 1 - first, one_minus_beta2 = 1 - second, beta2 = second;
    T *mean = mean_.data(), *square = square_.data();
    TSENGINE_SIMD
    for (Index i = 0; i < count_; ++i) {
      const T g = scale * gradient[i] + decay * weights[i];
      mean[i] += one_minus_beta1 * (g - mean[i]);
      square[i] = beta2 * square[i] + one_minus_beta2 * g * g;
      weights[i] =
          decay_factor * weights[i] - size * mean[i] / (std::sqrt(square[i]) * correction + eps);
    }
  }

  void sgd(T* weights, const T* gradient, T scale, T lr) {
    const T decay = options_.weight_decay, momentum = options_.momentum;
    T* mean = mean_.data();
    TSENGINE_SIMD
    for (Index i = 0; i < count_; ++i) {
      mean[i] = momentum * mean[i] + (scale * gradient[i] + decay * weights[i]);
      weights[i] -= lr * mean[i];
    }
  }

  const TrainOptions& options_;
  bool adam_, decoupled_;
  Index count_;
  Buffer<T> mean_, square_;
  double powers_[2] = {1, 1};  // each beta to the power of the steps taken
};

}}
