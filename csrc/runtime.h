// What kernels need from the process: threads and memory.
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

// Throws if the user has asked to stop. Only the thread that made the call may ask.
void check_interrupt();

// Tells Python the share of the work that is done. Likewise.
void report_progress(double share);

// For tasks that run too long for an interrupt to wait: they add their work here as they go.
class Progress {
 public:
  // Holds back one thread's work until it is worth a look at the clock.
  class Tally {
   public:
    explicit Tally(Progress& progress) : progress_(progress) {}
    void add(double work) {
      if ((held_ += work) > kWorth) progress_.add(std::exchange(held_, 0));
    }

   private:
    static constexpr double kWorth = 2e6;  // multiply-adds
    Progress& progress_;
    double held_ = 0;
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

// The first exception that any thread meets.
class Failure {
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

// Threads that stay together for many short rounds of tasks. Unlike a parallel region for each
// round, a round never waits for a thread that has taken no task, as one on a busy core will not.
class Team {
 public:
  using Task = std::function<void(int, Index)>;

  // Calls lead(team) on this thread, while the others stand by.
  static void gather(int threads, Progress& progress, const std::function<void(Team&)>& lead);

  int threads() const { return threads_; }
  // As run_tasks. Only the lead may call it.
  void run(Index count, const Task& task);

 private:
  Team(int threads, Progress& progress) : threads_(threads), progress_(progress) {}
  bool take_task(int thread);

  int threads_;
  Progress& progress_;
  const Task* task_ = nullptr;
  std::atomic<Index> untaken_{0}, unfinished_{0};
  std::atomic<bool> dismissed_{false};
  Failure failure_;
};

// While it lives, this thread takes denormals as zero. The gradients of dead units fade into them,
// and some cores then run a hundred times slower. A thread started meanwhile would keep the mode.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool flush = true);
  ~FlushDenormals();

 private:
  unsigned before_;
};

// Throws if there is no room for this much scratch. Call it before starting threads.
void require_scratch(double bytes);

// Uninitialised memory that starts on a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index count)
      : data_(count ? static_cast<T*>(operator new(count * sizeof(T), kLine)) : nullptr) {}

  T* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(T* data) const { operator delete(data, kLine); }
  };
  std::unique_ptr<T, Free> data_;
};

}
