// Prefetches the next tile's memory, a part during each forward pass, so that its cache misses
// overlap with arithmetic.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

class Prefetcher {
 public:
  Prefetcher() = default;

  // Prefetches `end - first` bytes from `end` on, where the next tile's data usually are.
  Prefetcher(const void* first, const void* end, Index passes)
      : next_(reinterpret_cast<std::uintptr_t>(end)) {
    const Index bytes = next_ - reinterpret_cast<std::uintptr_t>(first);
    if (bytes <= 0 || bytes > kMaxBytes) return;
    end_ = next_ + bytes, bytes_per_call_ = divide_up(bytes, passes);
  }

  TSENGINE_INLINE void prefetch_some() {
    for (const auto stop = std::min(end_, next_ + bytes_per_call_); next_ < stop; next_ += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
    }
  }

 private:
  // More would push the tile out of the L2 cache, and is a sign that little of it is read.
  static constexpr Index kMaxBytes = 64 << 10;

  std::uintptr_t next_ = 0, end_ = 0, bytes_per_call_ = 0;
};

}}
