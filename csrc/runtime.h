// What kernels need from the process: threads, memory and the sizes of the caches.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#include "plan.h"

namespace tsengine {

// From now on, kernels run on the OpenMP threads of this loaded library. Linking to a runtime could
// bring a second pool, which would spin against the first. False if the library has none.
bool share_openmp_with(const char* library);

// Throws if the user has asked to stop. Only the calling thread may call it.
void check_interrupt();

// Tells Python the fraction of the work that is done. Only the calling thread may call it.
void report_progress(double fraction);

// For tasks that run too long for an interrupt to wait: they add their work here as they go.
class Progress {
 public:
  // Sums one thread's work, so that the shared counter and the clock are seldom read.
  class LocalCounter {
   public:
    explicit LocalCounter(Progress& progress) : progress_(progress) {}
    void add(double work) {
      if ((pending_ += work) > kFlushWork) progress_.add(std::exchange(pending_, 0));
    }

   private:
    static constexpr double kFlushWork = 2e6;  // multiply-adds
    Progress& progress_;
    double pending_ = 0;
  };

  explicit Progress(double total);

  // Throws, on every thread, once the user has asked to stop or a task has failed.
  void add(double work);
  void stop() { stopped_ = true; }

 private:
  double total_;
  std::thread::id caller_;
  std::chrono::steady_clock::time_point reported_;
  std::atomic<Index> done_{0};
  std::atomic<bool> stopped_{false};
};

// Keeps the first exception that any thread throws.
class FirstException {
 public:
  // Calls `work`, and returns false if it throws.
  bool attempt(const std::function<void()>& work, Progress* to_stop);
  void rethrow() const;

 private:
  std::atomic<bool> failed_{false};
  std::exception_ptr first_;
};

// Runs task(thread, 0) to task(thread, count - 1), each thread taking the next when it is free.
// Rethrows the first exception. One thread never enters OpenMP, which is unsafe after a fork.
void run_tasks(int threads, Index count, const std::function<void(int, Index)>& task,
               Progress* progress = nullptr);

// One parallel region for many short rounds of tasks. Unlike with a region for each round, a round
// never waits for a thread that was preempted before it claimed a task.
class ThreadPool {
 public:
  using Task = std::function<void(int, Index)>;

  // Calls body(pool) on this thread, while the others wait for tasks.
  static void with_threads(int threads, Progress& progress,
                           const std::function<void(ThreadPool&)>& body);

  int threads() const { return threads_; }
  // As run_tasks. Only `body` may call it.
  void run(Index count, const Task& task);

 private:
  ThreadPool(int threads, Progress& progress) : threads_(threads), progress_(progress) {}
  bool claim_task(int thread);

  int threads_;
  Progress& progress_;
  const Task* task_ = nullptr;
  std::atomic<Index> unclaimed_{0}, unfinished_{0};
  std::atomic<bool> finished_{false};
  FirstException failure_;
};

// While it lives, this thread flushes denormals to zero. Gradients of dead units decay into them,
// and some cores then run a hundred times slower. A thread started meanwhile would keep the mode.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool flush = true);
  ~FlushDenormals();

 private:
  unsigned before_;
};

// In bytes, for one core.
struct Caches {
  double l1, l2;
};

// Among the processors that have AVX2.
constexpr Caches kSmallestCaches{32 << 10, 256 << 10};
// This machine's. Nothing that changes how a result is rounded may depend on them.
extern const Caches kCaches;

// Throws if this much scratch memory is not available. Call it before starting threads.
void require_scratch(double bytes);

// Uninitialised memory that starts on a cache line. Large blocks are kept for the next call, as
// malloc may hand them back to the system, and their page faults can take longer than the work.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  void* data() const { return block_.data; }

  struct Block {
    void* data;
    std::size_t bytes;
    std::thread::id owner;  // in whose cache it may still be
  };

 private:
  Block block_;
};

template <class T>
class Buffer {
 public:
  explicit Buffer(Index count) : memory_(count * sizeof(T)) {}

  T* data() const { return static_cast<T*>(memory_.data()); }

 private:
  Scratch memory_;
};

}
