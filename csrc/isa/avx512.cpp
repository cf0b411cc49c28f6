// AVX-512: 16 float lanes.
#include "isa/isa.h"

#if defined(__x86_64__)
TSENGINE_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx2,fma")

namespace tsengine { namespace {

constexpr int kVectorBytes = 64;
constexpr bool kHasFma = true;

inline __m512 native_fma(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }
inline __m512d native_fma(__m512d a, __m512d b, __m512d c) { return _mm512_fmadd_pd(a, b, c); }
// With every lane in the mask, because the unmasked forms raise a false warning in GCC 12.
inline __m512 native_max(__m512 a, __m512 b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
inline __m512d native_max(__m512d a, __m512d b) { return _mm512_maskz_max_pd(0xFF, a, b); }
inline __m512 native_min(__m512 a, __m512 b) { return _mm512_maskz_min_ps(0xFFFF, a, b); }
inline __m512d native_min(__m512d a, __m512d b) { return _mm512_maskz_min_pd(0xFF, a, b); }

}}

#include "kernels.h"

TSENGINE_END_TARGET()

const tsengine::InstructionSet tsengine::kAvx512 = {"avx512", kKernels<float>, kKernels<double>};
#endif
