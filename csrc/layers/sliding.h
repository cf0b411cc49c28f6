// Which input steps lie under each position of a convolution or a pool.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

// The taps of one position that are not on padding.
struct RealTaps {
  Index first, count;
  Index step;  // under the first of them
};

struct Sliding {
  Index steps;  // of the input
  Index size, stride, dilation, before;

  Sliding(const LayerPlan& plan, Index size, Index dilation, Index steps)
      : steps(steps),
        size(size),
        stride(plan.option("stride")),
        dilation(dilation),
        before(plan.list("pads").at(0)) {}

  TSENGINE_INLINE RealTaps at(Index position) const {
    const Index start = position * stride - before, first = taps_below(-start);
    const Index count = taps_below(steps - start) - first;
    return {first, count, count > 0 ? start + first * dilation : 0};
  }

 private:
  TSENGINE_INLINE Index taps_below(Index distance) const {
    return std::clamp<Index>(dilation == 1 ? distance : divide_up(distance, dilation), 0, size);
  }
};

}}
