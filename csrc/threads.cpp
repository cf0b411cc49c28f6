#include <dlfcn.h>

#include <future>

#include "runtime.h"

namespace tsengine {

namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPollInterval = std::chrono::milliseconds(100);

struct Stopped : std::exception {};

// What GCC turns `#pragma omp parallel` into. LLVM's and Intel's runtimes have these too.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();
} openmp;

bool find_openmp(void* scope) {
  openmp = {reinterpret_cast<decltype(OpenMp::parallel)>(dlsym(scope, "GOMP_parallel")),
            reinterpret_cast<decltype(OpenMp::thread_number)>(dlsym(scope, "omp_get_thread_num"))};
  if (!openmp.parallel || !openmp.thread_number) openmp = {};
  return openmp.parallel != nullptr;
}

// Calls work(thread), which must not throw, on up to `threads` threads. The caller's is number 0.
template <class Work>
void on_threads(int threads, Work work) {
  if (openmp.parallel) {
    const auto body = [](void* data) { (*static_cast<Work*>(data))(openmp.thread_number()); };
    return openmp.parallel(body, &work, threads, 0);
  }
  std::vector<std::future<void> > others;  // each joins its thread when it is destroyed
  for (int thread = 1; thread < threads; ++thread) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, work, thread));
  }
  work(0);
}

// Spins while `busy` may soon turn false, and then sleeps between checks.
template <class Busy>
void wait_while(Busy busy) {
  constexpr auto kSpinTime = std::chrono::microseconds(500);
  for (const auto start = Clock::now(); busy();) {
    if (Clock::now() - start > kSpinTime) std::this_thread::sleep_for(kSpinTime / 10);
  }
}

}

bool share_openmp_with(const char* library) {
#if !defined(__APPLE__)
  // ELF binds to the global scope first, so a runtime in LD_PRELOAD replaces the library's own.
  if (find_openmp(RTLD_DEFAULT)) return true;
#endif
  void* const with_dependencies = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return with_dependencies && find_openmp(with_dependencies);
}

Progress::Progress(double total)
    : total_(total), caller_(std::this_thread::get_id()), reported_(Clock::now()) {}

void Progress::add(double work) {
  if (stopped_) throw Stopped();
  if (work > 0) done_ += Index(work);
  if (std::this_thread::get_id() != caller_ || Clock::now() - reported_ < kPollInterval) return;
  const FlushDenormals for_python(false);
  check_interrupt();
  report_progress(std::min(1.0, done_ / total_));
  reported_ = Clock::now();
}

bool FirstException::attempt(const std::function<void()>& work, Progress* to_stop) {
  try {
    work();
    return true;
  } catch (...) {
    if (!failed_.exchange(true)) first_ = std::current_exception();
    if (to_stop) to_stop->stop();
    return false;
  }
}

void FirstException::rethrow() const {
  if (first_) std::rethrow_exception(first_);
}

void run_tasks(int threads, Index count, const std::function<void(int, Index)>& task,
               Progress* progress) {
  if (count == 1) return task(0, 0);
  auto checked = Clock::now();
  const auto run = [&](int thread, Index number) {
    task(thread, number);
    if (!progress && thread == 0 && Clock::now() - checked > kPollInterval) {
      check_interrupt();
      checked = Clock::now();
    }
  };
  if (threads == 1) {
    for (Index number = 0; number < count; ++number) run(0, number);
    return;
  }
  std::atomic<Index> next{0}, unfinished{count};
  FirstException failure;
  on_threads(threads, [&](int thread) {
    const auto work = [&] {
      for (Index number = next++; number < count; number = next++)
        run(thread, number), --unfinished;
      if (progress && thread == 0) wait_while([&] { return progress->add(0), unfinished > 0; });
    };
    if (!failure.attempt(std::ref(work), progress)) next = count;
  });
  failure.rethrow();
}

void ThreadPool::with_threads(int threads, Progress& progress,
                              const std::function<void(ThreadPool&)>& body) {
  ThreadPool pool(threads, progress);
  on_threads(threads, [&](int thread) {
    if (thread == 0) {
      pool.failure_.attempt([&] { body(pool); }, &progress);
      pool.finished_ = true;
    }
    while (!pool.finished_) wait_while([&] { return !pool.claim_task(thread) && !pool.finished_; });
  });
  pool.failure_.rethrow();
}

void ThreadPool::run(Index count, const Task& task) {
  task_ = &task, unfinished_ = count, unclaimed_ = count;
  while (unclaimed_ > 0) claim_task(0);
  // Whatever fails, the others must be done with `task` before it is destroyed.
  wait_while(
      [&] { return failure_.attempt([&] { progress_.add(0); }, &progress_), unfinished_ > 0; });
  progress_.add(0);
}

bool ThreadPool::claim_task(int thread) {
  Index left = unclaimed_;
  if (left == 0 || !unclaimed_.compare_exchange_strong(left, left - 1)) return false;
  failure_.attempt([=] { (*task_)(thread, left - 1); }, &progress_);
  --unfinished_;
  return true;
}

}
