#include <omp.h>

#include <exception>

#include "runtime.h"

namespace tsengine {

namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPatience = std::chrono::milliseconds(100);

struct Stopped : std::exception {};

// Spins for the end of a short task, and sleeps through a long one.
void wait_for(const std::atomic<Index>& unfinished, Progress& progress) {
  constexpr auto kMoment = std::chrono::microseconds(500);
  for (const auto start = Clock::now(); unfinished > 0; progress.add(0)) {
    if (Clock::now() - start > kMoment) std::this_thread::sleep_for(kMoment);
  }
}

}

Progress::Progress(double total)
    : total_(total), caller_(std::this_thread::get_id()), reported_(Clock::now()) {}

void Progress::add(double work) {
  if (stopped_) throw Stopped();
  if (work > 0) done_ += Index(work);
  if (std::this_thread::get_id() != caller_ || Clock::now() - reported_ < kPatience) return;
  const FlushDenormals for_python(false);
  check_interrupt();
  report_progress(std::min(1.0, done_ / total_));
  reported_ = Clock::now();
}

void run_tasks(int threads, Index count, const std::function<void(int, Index)>& task,
               Progress* progress) {
  auto checked = Clock::now();
  const auto run = [&](int thread, Index number) {
    task(thread, number);
    if (!progress && thread == 0 && Clock::now() - checked > kPatience) {
      check_interrupt();
      checked = Clock::now();
    }
  };
  if (threads == 1 || count == 1) {
    for (Index number = 0; number < count; ++number) run(0, number);
    return;
  }
  std::atomic<Index> next{0}, unfinished{count};
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    const int thread = omp_get_thread_num();
    for (Index number = next++; number < count; number = next++) run(thread, number), --unfinished;
    if (progress && thread == 0) wait_for(unfinished, *progress);
  } catch (...) {
    next = count;
#pragma omp critical
    if (!failure) failure = std::current_exception();
    if (progress) progress->stop();
  }
  if (failure) std::rethrow_exception(failure);
}

#if defined(__x86_64__)
FlushDenormals::FlushDenormals(bool flush) : before_(__builtin_ia32_stmxcsr()) {
  constexpr unsigned kInputsAndResults = 0x8040;
  __builtin_ia32_ldmxcsr(flush ? before_ | kInputsAndResults : before_ & ~kInputsAndResults);
}
FlushDenormals::~FlushDenormals() { __builtin_ia32_ldmxcsr(before_); }
#else  // Arm cores take denormals at full speed
FlushDenormals::FlushDenormals(bool) : before_(0) {}
FlushDenormals::~FlushDenormals() {}
#endif

}
