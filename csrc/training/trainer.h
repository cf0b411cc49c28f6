// One model's whole loop: batches, steps, validation and early stopping.
#pragma once

#include "training/learner.h"
#include "training/optimizer.h"

namespace tsengine { namespace {

// How many steps a model takes, and in what batches.
struct Budget {
  Index examples, batch, per_epoch, per_period, steps;

  Budget(const Recipe& recipe, Index examples)
      : examples(examples),
        batch(std::max<Index>(1, std::min(examples, recipe.batch_size))),
        per_epoch(divide_up(examples, batch)),
        per_period(recipe.steps ? recipe.steps_per_period : per_epoch),
        steps(recipe.steps ? recipe.steps : per_epoch * recipe.periods) {}

  // About the examples in all the steps.
  double visits() const { return examples ? double(steps) * examples / per_epoch : 0; }
};

// A batch is cut into pieces by its size alone, and their gradients are added in order. So a model
// gets the same bits from one thread as from several.
template <class T>
class Trainer {
  static constexpr Index W = kWidth<T>, kMaxPieces = 16;

 public:
  Trainer(const TrainSetup<T>& setup, Progress& progress, Team* team = nullptr)
      : setup_(setup),
        call_(setup.call),
        parameters_(call_.models.plan.parameter_count),
        stride_(round_up(parameters_, 64 / sizeof(T))),
        team_(team),
        progress_(progress),
        learners_(team ? team->threads() : 1),
        schedule_(call_.recipe.schedule),
        optimizer_(call_.recipe, parameters_ - call_.fixed),
        weights_(parameters_),
        gradients_(stride_ * (team ? kMaxPieces : 2)) {}

  static double bytes(const TrainSetup<T>& setup, int threads) {
    const double copies = 3 + (threads > 1 ? kMaxPieces : 2);
    return threads * Tile<T>::bytes(setup.chain.layout, setup.schedule.capacity()) +
           copies * setup.call.models.plan.parameter_count * sizeof(T);
  }

  // Each piece costs a pass over the weights, so beyond two they need eight vectors of lanes.
  static Index pieces_for(Index examples, double work) {
    Index pieces = 1;
    while (pieces < kMaxPieces && examples * work >= 4 * pieces * kWorkWorthSharing &&
           examples >= (pieces == 1 ? 6 : 16 * pieces) * W) {
      pieces *= 2;
    }
    return pieces;
  }

  void train(Index model) {
    const T* start = call_.models.weights.template at<T>(model);
    T* result = call_.trained.at<T>(model);
    std::copy_n(start, parameters_, weights_.data());
    for (const Array* curve : {&call_.losses, &call_.validation_losses}) {
      std::fill_n(curve->at<T>(model), call_.recipe.periods, kNaN);
    }
    optimizer_.start();
    best_loss_ = kInfinity;
    const Status status = run(model);
    *call_.status.at<Index>(model) = Index(status);
    if (best_loss_ < kInfinity) return;  // the result holds the best weights
    std::copy_n(weights_.data(), parameters_, result);
    if (status == Status::diverged) std::fill(result + call_.fixed, result + parameters_, kNaN);
  }

 private:
  static constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  Status run(Index model) {
    const Recipe& recipe = call_.recipe;
    Examples examples(call_, call_.training_spans, model);
    const Examples held_out(call_, call_.validation_spans, model);
    const Budget budget(recipe, examples.count());
    if (budget.examples == 0) return Status::no_data;

    Status status = Status::no_data;
    for (Index period = 0, waited = 0; period < recipe.periods; ++period) {
      const std::optional<Score> score = train_period(model, examples, budget, period);
      if (!score) return Status::diverged;
      if (score->targets > 0) status = Status::trained;
      *call_.losses.at<T>(model, period) = T(score->mean());
      if (held_out.count() == 0) continue;

      const Score checked = run_batch(held_out, 0, held_out.count(), false);
      *call_.validation_losses.at<T>(model, period) = T(checked.mean());
      if (checked.mean() < best_loss_) {
        best_loss_ = checked.mean(), waited = 0;
        std::copy_n(weights_.data(), parameters_, call_.trained.at<T>(model));
      } else if (checked.targets > 0 && ++waited == recipe.patience) {
        return status == Status::trained && period + 1 < recipe.periods ? Status::stopped : status;
      }
    }
    return status;
  }

  // Returns nothing if the model diverges.
  std::optional<Score> train_period(Index model, Examples& examples, const Budget& budget,
                                    Index period) {
    const Recipe& recipe = call_.recipe;
    T* const weights = weights_.data();
    Score total;
    const Index end = std::min(budget.steps, (period + 1) * budget.per_period);
    for (Index step = period * budget.per_period; step < end; ++step) {
      const Index first = step % budget.per_epoch * budget.batch;
      if (first == 0 && recipe.shuffle && (recipe.reshuffle || step == 0)) {
        examples.shuffle(*call_.seeds.at<Index>(model), step / budget.per_epoch);
      }
      const Score score =
          run_batch(examples, first, std::min(budget.batch, budget.examples - first), true);
      if (score.targets == 0) continue;
      const FlushDenormals flushed;
      const double gain = recipe.sums ? 1 : 1 / score.targets;
      const double rate = recipe.lr * schedule_.share(step, budget.steps);
      if (!std::isfinite(score.loss) ||
          !optimizer_.step(weights + call_.fixed, gradients_.data() + call_.fixed, gain, rate)) {
        return std::nullopt;
      }
      total += score;
    }
    Bits<T> broken = 0;
    for (Index i = 0; i < parameters_; ++i) broken |= !std::isfinite(weights[i]);
    return broken ? std::nullopt : std::optional(total);
  }

  // With `learns`, leaves the gradient at the start of `gradients_`.
  Score run_batch(const Examples& examples, Index first, Index count, bool learns) {
    const Index most = pieces_for(count, setup_.work), size = round_up(divide_up(count, most), W);
    const Index pieces = divide_up(count, size);
    const bool together = team_ && pieces > 1;
    const auto gradient = [&](Index piece) {
      return gradients_.data() + (together ? piece : piece > 0) * stride_;
    };
    Score scores[kMaxPieces], total;
    const auto task = [&](int thread, Index piece) {
      Learner<T>& learner = learners_.of(thread, setup_, progress_);
      const Index from = first + piece * size, to = std::min(from + size, first + count);
      scores[piece] =
          learner.run(weights_.data(), examples, from, to, learns ? gradient(piece) : nullptr);
    };
    if (together) team_->run(pieces, std::ref(task));
    for (Index piece = 0; piece < pieces; ++piece) {
      if (!together) task(0, piece);
      total += scores[piece];
      if (learns && piece > 0) {
        const FlushDenormals flushed;
        add(gradient(piece), gradient(0), parameters_);
      }
    }
    return total;
  }

  const TrainSetup<T>& setup_;
  const TrainCall& call_;
  Index parameters_, stride_;
  Team* team_;
  Progress& progress_;
  Workers<Learner<T>> learners_;
  RateSchedule schedule_;
  Optimizer<T> optimizer_;
  Buffer<T> weights_, gradients_;
  double best_loss_ = kInfinity;
};

}}
