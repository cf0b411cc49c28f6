// AVX2 with FMA: 8 float lanes.
#include "isa/isa.h"

#if defined(__x86_64__)
TSENGINE_BEGIN_TARGET("avx2,fma")

namespace tsengine { namespace {

constexpr int kVectorBytes = 32;
constexpr bool kHasFma = true;

inline __m256 native_fma(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
inline __m256d native_fma(__m256d a, __m256d b, __m256d c) { return _mm256_fmadd_pd(a, b, c); }
inline __m256 native_max(__m256 a, __m256 b) { return _mm256_max_ps(a, b); }
inline __m256d native_max(__m256d a, __m256d b) { return _mm256_max_pd(a, b); }
inline __m256 native_min(__m256 a, __m256 b) { return _mm256_min_ps(a, b); }
inline __m256d native_min(__m256d a, __m256d b) { return _mm256_min_pd(a, b); }

}}

#include "kernels.h"

TSENGINE_END_TARGET()

const tsengine::InstructionSet tsengine::kAvx2 = {"avx2", kKernels<float>, kKernels<double>};
#endif
