// Spreads tasks over threads, each with working memory of its own.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// Waking the other threads costs a few microseconds, as do this many multiply-adds.
constexpr double kWorkWorthSharing = 200e3;
// With this many tasks each, threads finish close together even if one is held up.
constexpr Index kTasksPerThread = 32;
// A task is kept below some tens of milliseconds, since an interrupt waits for its end.
constexpr double kWorkPerTask = 1e9;

inline int threads_for(double work, int threads) { return work < kWorkWorthSharing ? 1 : threads; }

// A thread builds its Worker when it gets its first task, so the memory is near its core.
template <class Worker>
class Workers {
 public:
  explicit Workers(int threads) : workers_(threads) {}

  // Calls task(worker, number) for each number below `count`.
  template <class Task, class... Arguments>
  void run(Index count, Task task, const Arguments&... arguments) {
    run_tasks(workers_.size(), count, [&](int thread, Index number) {
      if (!workers_[thread]) workers_[thread].reset(new Worker(arguments...));
      task(*workers_[thread], number);
    });
  }

 private:
  std::vector<std::unique_ptr<Worker>> workers_;
};

}}
