// The 16 lanes of AVX-512 on baseline instructions, so that any machine can test their logic.
// Only development builds have it.
#include "isa/isa.h"

#if defined(TSENGINE_EMULATE_AVX512)
namespace tsengine { namespace {

constexpr int kVectorBytes = 64;
constexpr bool kHasFma = false;

}}

// GCC splits each vector into parts, and would assume that different parts of two cannot overlap.
#define TSENGINE_SPLIT_VECTORS __attribute__((may_alias))
#include "kernels.h"

const tsengine::InstructionSet tsengine::kEmulatedAvx512 = {"emulated-avx512", kKernels<float>,
                                                            kKernels<double>};
#endif
