// What every machine has, SSE2 or NEON: 4 float lanes.
#include "isa/isa.h"

namespace tsengine { namespace {

constexpr int kVectorBytes = 16;

#if defined(__aarch64__)
constexpr bool kHasFma = true;

inline float32x4_t native_fma(float32x4_t a, float32x4_t b, float32x4_t c) {
  return vfmaq_f32(c, a, b);
}
inline float64x2_t native_fma(float64x2_t a, float64x2_t b, float64x2_t c) {
  return vfmaq_f64(c, a, b);
}
#else
constexpr bool kHasFma = false;
#endif

#if defined(__x86_64__)
inline __m128 native_max(__m128 a, __m128 b) { return _mm_max_ps(a, b); }
inline __m128d native_max(__m128d a, __m128d b) { return _mm_max_pd(a, b); }
inline __m128 native_min(__m128 a, __m128 b) { return _mm_min_ps(a, b); }
inline __m128d native_min(__m128d a, __m128d b) { return _mm_min_pd(a, b); }
#endif

}}

#include "kernels.h"

const tsengine::InstructionSet tsengine::kBaseline = {"baseline", kKernels<float>,
                                                      kKernels<double>};
