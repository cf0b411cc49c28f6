#include <omp.h>

#include <atomic>
#include <exception>

#include "runtime.h"

namespace tsengine {

void run_tasks(int threads, Index count, const std::function<void(int, Index)>& task) {
  if (threads == 1 || count == 1) {
    for (Index number = 0; number < count; ++number) task(0, number);
    return;
  }
  std::atomic<Index> next{0};
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    for (Index number = next++; number < count; number = next++) task(omp_get_thread_num(), number);
  } catch (...) {
    next = count;
#pragma omp critical
    if (!failure) failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}
