// Spreads tasks over threads, each with working memory of its own.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// Waking the other threads costs a few microseconds, as do this many multiply-adds.
constexpr double kMinParallelWork = 200e3;
// With this many tasks each, threads finish close together even if one is preempted.
constexpr Index kTasksPerThread = 32;
// A task is kept below some tens of milliseconds, since an interrupt waits for its end.
constexpr double kWorkPerTask = 1e9;

inline int threads_for(double work, int threads) { return work < kMinParallelWork ? 1 : threads; }

// A thread builds its Worker when it gets its first task, so the memory is near its core.
template <class Worker>
class Workers {
 public:
  explicit Workers(int threads) : workers_(threads) {}

  template <class... Arguments>
  Worker& of(int thread, Arguments&... arguments) {
    if (!workers_[thread]) workers_[thread].reset(new Worker(arguments...));
    return *workers_[thread];
  }

  // Calls task(worker, number) for each number below `count`.
  template <class Task, class... Arguments>
  void run(Index count, Progress* progress, Task task, Arguments&&... arguments) {
    const auto one = [&](int thread, Index number) { task(of(thread, arguments...), number); };
    run_tasks(workers_.size(), count, std::ref(one), progress);
  }

 private:
  std::vector<std::unique_ptr<Worker>> workers_;
};

}}
