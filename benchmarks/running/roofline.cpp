// Measures the peak FMA rate. Unlike the kernels, it is built with -march=native.

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif

volatile float unknown_half = 0.5;

// Twelve independent sums in registers keep any processor's multiply-add units full.
template <class T>
double multiply_adds(long iterations, int threads) {
  typedef T Vector __attribute__((vector_size(kBytes)));
  constexpr int kSums = 12, kLanes = kBytes / sizeof(T);
  double done = 0;
#pragma omp parallel num_threads(threads) reduction(+ : done)
  {
    Vector half, sums[kSums];
    for (int lane = 0; lane < kLanes; ++lane) half[lane] = unknown_half;
#pragma GCC unroll 12
    for (int i = 0; i < kSums; ++i) sums[i] = half + T(i);
    for (long step = 0; step < iterations; ++step) {
#pragma GCC unroll 12
      for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * half + half;
    }
    // Every lane has converged to one. Counting by them keeps the compiler from dropping any.
    Vector total{};
#pragma GCC unroll 12
    for (int i = 0; i < kSums; ++i) total += sums[i];
    for (int lane = 0; lane < kLanes; ++lane) done += double(iterations) * total[lane];
  }
  return done;
}

// Reiterations how many it did.
extern "C" double multiply_adds(int bytes_each, long iterations, int threads) {
  return bytes_each == 4 ? multiply_adds<float>(iterations, threads)
                         : multiply_adds<double>(iterations, threads);
}
