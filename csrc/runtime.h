// What kernels need from the process: threads and memory.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <new>

#include "plan.h"

namespace tsengine {

// Runs task(thread, 0) to task(thread, count - 1), each thread taking the next when it is free.
// Rethrows the first exception. One thread never enters OpenMP, which is unsafe after a fork.
void run_tasks(int threads, Index count, const std::function<void(int, Index)>& task);

// Throws if the user has asked to stop. Only the thread that made the call may ask.
void check_interrupt();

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
