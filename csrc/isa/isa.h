// Each file in this folder compiles all the kernels for one instruction set.
//
// No file gets a flag such as -mavx2. It turns its instructions on by pragma, after everything
// that files share has been included from here, and its kernels have internal linkage. So the
// linker never sees an AVX copy of a shared inline function, which it might pick for all.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernel_args.h"
#include "runtime.h"

#define TSENGINE_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define TSENGINE_BEGIN_TARGET(features) \
  TSENGINE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TSENGINE_END_TARGET() TSENGINE_PRAGMA(clang attribute pop)
#else
#define TSENGINE_BEGIN_TARGET(features) \
  TSENGINE_PRAGMA(GCC push_options) TSENGINE_PRAGMA(GCC target(features))
#define TSENGINE_END_TARGET() TSENGINE_PRAGMA(GCC pop_options)
#endif

namespace tsengine {

struct InstructionSet {
  const char* name;
  Kernels float32, float64;
};

extern const InstructionSet kBaseline, kAvx2, kAvx512, kEmulatedAvx512;

}
