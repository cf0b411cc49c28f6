// Trains any graph. Threads take a model each, or all split each batch of one model.
#pragma once

#include "training/trainer.h"

namespace tsengine { namespace {

// Threads that synchronise at every step lose about this fraction of their time.
constexpr double kSyncOverhead = 0.2;

template <class T>
void train(int threads, const TrainCall& call) {
  const Index models = call.models.weights.size[0];
  std::vector<double> examples_seen(models);
  Index batch = 1, widest = 1;
  for (Index model = 0; model < models; ++model) {
    const StepCounts counts(call.options, Sampler(call, call.training_spans, model).count());
    const Index validation = Sampler(call, call.validation_spans, model).count();
    examples_seen[model] = counts.examples_seen() + double(validation) * call.options.periods;
    batch = std::max(batch, counts.batch), widest = std::max({widest, batch, validation});
  }
  const TrainSetup<T> setup(call, widest);

  // The longest go first, so that threads finish close together.
  std::vector<Index> order(models);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return examples_seen[a] > examples_seen[b]; });
  const double total = std::accumulate(examples_seen.begin(), examples_seen.end(), 0.0);
  const double by_models =
      std::max(examples_seen[order[0]], total / models * divide_up(models, threads));
  const int batch_threads = std::min<Index>(threads, Trainer<T>::pieces_for(batch, setup.work));
  Progress progress(total * setup.work);
  if (batch_threads > 1 && total / batch_threads < (1 - kSyncOverhead) * by_models) {
    require_scratch(Trainer<T>::bytes(setup, batch_threads));
    return ThreadPool::with_threads(batch_threads, progress, [&](ThreadPool& pool) {
      Trainer<T> trainer(setup, progress, &pool);
      for (const Index model : order) trainer.train(model);
    });
  }
  threads = threads_for(total * setup.work, threads);
  require_scratch(Trainer<T>::bytes(setup, 1) * std::min<Index>(threads, models));
  const auto task = [&](Trainer<T>& trainer, Index rank) { trainer.train(order[rank]); };
  Workers<Trainer<T>>(threads).run(models, &progress, task, setup, progress);
}

}}
