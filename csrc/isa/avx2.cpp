// AVX2 with FMA: 8 float lanes.
#include "isa/isa.h"

#if defined(__x86_64__)
TSENGINE_BEGIN_TARGET("avx2,fma")

namespace tsengine { namespace {

constexpr int kVectorBytes = 32;
constexpr bool kHasFma = true;

inline __m256 native_fma(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
inline __m256d native_fma(__m256d a, __m256d b, __m256d c) { return _mm256_fmadd_pd(a, b, c); }

}}

#include "kernels.h"

TSENGINE_END_TARGET()

const tsengine::InstructionSet tsengine::kAvx2 = {"avx2", kKernels<float>, kKernels<double>};
#endif
