// One model's whole loop: batches, steps, validation and early stopping.
#pragma once

#include "training/forward_backward.h"
#include "training/optimizer.h"

namespace tsengine { namespace {

// How many steps a model takes, and in what batches.
struct StepCounts {
  Index examples, batch, per_epoch, per_period, steps;

  StepCounts(const TrainOptions& options, Index examples)
      : examples(examples),
        batch(std::max<Index>(1, std::min(examples, options.batch_size))),
        per_epoch(divide_up(examples, batch)),
        per_period(options.steps ? options.steps_per_period : per_epoch),
        steps(options.steps ? options.steps : per_epoch * options.periods) {}

  // About the examples in all the steps.
  double examples_seen() const { return examples ? double(steps) * examples / per_epoch : 0; }
};

// A batch is cut into pieces by its size alone, and their gradients are added in order. So a model
// gets the same bits from one thread as from several.
template <class T>
class Trainer {
  static constexpr Index W = kWidth<T>, kMaxPieces = 16;

 public:
  Trainer(const TrainSetup<T>& setup, Progress& progress, ThreadPool* pool = nullptr)
      : setup_(setup),
        call_(setup.call),
        parameters_(call_.models.plan.parameter_count),
        fixed_(call_.models.plan.fixed_count),
        stride_(round_up(parameters_, 64 / sizeof(T))),
        pool_(pool),
        progress_(progress),
        workers_(pool ? pool->threads() : 1),
        schedule_(call_.options.schedule),
        optimizer_(call_.options, parameters_ - fixed_),
        weights_(parameters_),
        gradients_(stride_ * (pool ? kMaxPieces : 2)) {}

  static double bytes(const TrainSetup<T>& setup, int threads) {
    const double copies = 3 + (threads > 1 ? kMaxPieces : 2);
    return threads * Tile<T>::bytes(setup.graph.layout, setup.schedule.capacity()) +
           copies * setup.call.models.plan.parameter_count * sizeof(T);
  }

  // Each piece costs a pass over the weights, so beyond two they need eight vectors of lanes.
  static Index pieces_for(Index examples, double work) {
    Index pieces = 1;
    while (pieces < kMaxPieces && examples * work >= 4 * pieces * kMinParallelWork &&
           examples >= (pieces == 1 ? 6 : 16 * pieces) * W) {
      pieces *= 2;
    }
    return pieces;
  }

  void train(Index model) {
    const T* start = call_.models.weights.template at<T>(model);
    T* result = call_.result.weights.at<T>(model);
    std::copy_n(start, parameters_, weights_.data());
    for (const Array* curve : {&call_.result.losses, &call_.result.validation_losses}) {
      std::fill_n(curve->at<T>(model), call_.options.periods, kNaN);
    }
    optimizer_.start();
    best_loss_ = kInfinity;
    const TrainStatus status = run(model);
    *call_.result.status.at<Index>(model) = Index(status);
    if (best_loss_ < kInfinity) return;  // the result holds the best weights
    std::copy_n(weights_.data(), parameters_, result);
    if (status == TrainStatus::diverged) std::fill(result + fixed_, result + parameters_, kNaN);
  }

 private:
  static constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  TrainStatus run(Index model) {
    const TrainOptions& options = call_.options;
    Sampler examples(call_, call_.training_spans, model);
    const Sampler validation(call_, call_.validation_spans, model);
    const StepCounts counts(options, examples.count());
    if (counts.examples == 0) return TrainStatus::no_data;

    TrainStatus status = TrainStatus::no_data;
    for (Index period = 0, bad_periods = 0; period < options.periods; ++period) {
      const std::optional<LossSum> batch_loss = train_period(model, examples, counts, period);
      if (!batch_loss) return TrainStatus::diverged;
      if (batch_loss->targets > 0) status = TrainStatus::trained;
      *call_.result.losses.at<T>(model, period) = T(batch_loss->mean());
      if (validation.count() == 0) continue;

      const LossSum validation_loss = run_batch(validation, 0, validation.count(), false);
      *call_.result.validation_losses.at<T>(model, period) = T(validation_loss.mean());
      if (validation_loss.mean() < best_loss_) {
        best_loss_ = validation_loss.mean(), bad_periods = 0;
        std::copy_n(weights_.data(), parameters_, call_.result.weights.at<T>(model));
      } else if (validation_loss.targets > 0 && ++bad_periods == options.patience) {
        return status == TrainStatus::trained && period + 1 < options.periods ? TrainStatus::stopped
                                                                              : status;
      }
    }
    return status;
  }

  // Returns nothing if the model diverges.
  std::optional<LossSum> train_period(Index model, Sampler& examples, const StepCounts& counts,
                                      Index period) {
    const TrainOptions& options = call_.options;
    T* const weights = weights_.data();
    LossSum total;
    const Index end = std::min(counts.steps, (period + 1) * counts.per_period);
    for (Index step = period * counts.per_period; step < end; ++step) {
      const Index first = step % counts.per_epoch * counts.batch;
      if (first == 0 && options.shuffle && (options.reshuffle || step == 0)) {
        examples.shuffle(*call_.seeds.at<Index>(model), step / counts.per_epoch);
      }
      const LossSum batch_loss =
          run_batch(examples, first, std::min(counts.batch, counts.examples - first), true);
      if (batch_loss.targets == 0) continue;
      const FlushDenormals flushed;
      const double scale = options.sum_losses ? 1 : 1 / batch_loss.targets;
      const double lr = options.lr * schedule_.factor(step, counts.steps);
      if (!std::isfinite(batch_loss.loss) ||
          !optimizer_.step(weights + fixed_, gradients_.data() + fixed_, scale, lr)) {
        return std::nullopt;
      }
      total += batch_loss;
    }
    Bits<T> non_finite = 0;
    for (Index i = fixed_; i < parameters_; ++i) non_finite |= !std::isfinite(weights[i]);
    return non_finite ? std::nullopt : std::optional(total);
  }

  // With `with_grad`, leaves the gradient at the start of `gradients_`.
  LossSum run_batch(const Sampler& examples, Index first, Index count, bool with_grad) {
    const Index max_pieces = pieces_for(count, setup_.work),
                size = round_up(divide_up(count, max_pieces), W);
    const Index pieces = divide_up(count, size);
    const bool parallel = pool_ && pieces > 1;
    const auto gradient = [&](Index piece) {
      return gradients_.data() + (parallel ? piece : piece > 0) * stride_;
    };
    LossSum losses[kMaxPieces], total;
    const auto task = [&](int thread, Index piece) {
      ForwardBackward<T>& worker = workers_.of(thread, setup_, progress_);
      const Index from = first + piece * size, to = std::min(from + size, first + count);
      losses[piece] =
          worker.run(weights_.data(), examples, from, to, with_grad ? gradient(piece) : nullptr);
    };
    if (parallel) pool_->run(pieces, std::ref(task));
    for (Index piece = 0; piece < pieces; ++piece) {
      if (!parallel) task(0, piece);
      total += losses[piece];
      if (with_grad && piece > 0) {
        const FlushDenormals flushed;
        add(gradient(piece), gradient(0), parameters_);
      }
    }
    return total;
  }

  const TrainSetup<T>& setup_;
  const TrainCall& call_;
  Index parameters_, fixed_, stride_;
  ThreadPool* pool_;
  Progress& progress_;
  Workers<ForwardBackward<T>> workers_;
  LrSchedule schedule_;
  Optimizer<T> optimizer_;
  Buffer<T> weights_, gradients_;
  double best_loss_ = kInfinity;
};

}}
