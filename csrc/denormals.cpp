#include "runtime.h"

namespace tsengine {

#if defined(__x86_64__)
FlushDenormals::FlushDenormals(bool flush) : before_(__builtin_ia32_stmxcsr()) {
  constexpr unsigned kInputsAndResults = 0x8040;
  __builtin_ia32_ldmxcsr(flush ? before_ | kInputsAndResults : before_ & ~kInputsAndResults);
}
FlushDenormals::~FlushDenormals() { __builtin_ia32_ldmxcsr(before_); }
#else  // Arm cores take denormals at full speed
FlushDenormals::FlushDenormals(bool) : before_(0) {}
FlushDenormals::~FlushDenormals() { static_cast<void>(before_); }
#endif

}
