#include <omp.h>

#include <atomic>
#include <chrono>
#include <exception>

#include "runtime.h"

namespace tsengine {

void run_tasks(int threads, Index count, const std::function<void(int, Index)>& task) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kPatience = std::chrono::milliseconds(100);
  auto checked = Clock::now();
  const auto run = [&](int thread, Index number) {
    task(thread, number);
    if (thread == 0 && Clock::now() - checked > kPatience) {
      check_interrupt();
      checked = Clock::now();
    }
  };
  if (threads == 1 || count == 1) {
    for (Index number = 0; number < count; ++number) run(0, number);
    return;
  }
  std::atomic<Index> next{0};
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    for (Index number = next++; number < count; number = next++) run(omp_get_thread_num(), number);
  } catch (...) {
    next = count;
#pragma omp critical
    if (!failure) failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}
