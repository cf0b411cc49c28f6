// Trains any chain. Threads take a model each, or share the batches of one model after another.
#pragma once

#include "training/trainer.h"

namespace tsengine { namespace {

// Threads that meet at every step lose about this share of their time.
constexpr double kCostOfMeeting = 0.2;

template <class T>
void train(int threads, const TrainCall& call) {
  const Index models = call.models.weights.size[0];
  std::vector<double> visits(models);
  Index batch = 1, widest = 1;
  for (Index model = 0; model < models; ++model) {
    const Budget budget(call.recipe, Examples(call, call.training_spans, model).count());
    const Index held_out = Examples(call, call.validation_spans, model).count();
    visits[model] = budget.visits() + double(held_out) * call.recipe.periods;
    batch = std::max(batch, budget.batch), widest = std::max({widest, batch, held_out});
  }
  const TrainSetup<T> setup(call, widest);

  // The longest go first, so that threads finish close together.
  std::vector<Index> order(models);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return visits[a] > visits[b]; });
  const double total = std::accumulate(visits.begin(), visits.end(), 0.0);
  const double by_models = std::max(visits[order[0]], total / models * divide_up(models, threads));
  const int sharers = std::min<Index>(threads, Trainer<T>::pieces_for(batch, setup.work));
  Progress progress(total * setup.work);
  if (sharers > 1 && total / sharers < (1 - kCostOfMeeting) * by_models) {
    require_scratch(Trainer<T>::bytes(setup, sharers));
    return Team::gather(sharers, progress, [&](Team& team) {
      Trainer<T> trainer(setup, progress, &team);
      for (const Index model : order) trainer.train(model);
    });
  }
  threads = threads_for(total * setup.work, threads);
  require_scratch(Trainer<T>::bytes(setup, 1) * std::min<Index>(threads, models));
  const auto task = [&](Trainer<T>& trainer, Index rank) { trainer.train(order[rank]); };
  Workers<Trainer<T>>(threads).run(models, &progress, task, setup, progress);
}

}}
