// All the kernels. The including file has defined kVectorBytes, kHasFma and, with it, native_fma.
#pragma once

#include "drivers/backward.h"
#include "drivers/dropout.h"
#include "drivers/forward.h"
#include "drivers/rollout.h"
#include "drivers/train.h"
#include "drivers/windows.h"

namespace tsengine { namespace {

template <class T>
constexpr Kernels kKernels = {
    windows<T>,         gather_windows<T>,     saved_size<T>,          forward<T, Batch>,
    backward<T, Batch>, forward<T, ConvBatch>, backward<T, ConvBatch>, rollout<T>,
    train<T>,           dropout_mask<T>,
};

}}
