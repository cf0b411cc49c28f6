// Fetches memory that a tile will soon need, a share during each pass through the chain. Left
// until it is needed, all of it would be waited for at once.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

class Prefetcher {
 public:
  Prefetcher() = default;

  // As many bytes again as lie from `first` to `end`, where the next tile's usually are.
  Prefetcher(const void* first, const void* end, Index passes)
      : next_(reinterpret_cast<std::uintptr_t>(end)) {
    const Index bytes = next_ - reinterpret_cast<std::uintptr_t>(first);
    if (bytes <= 0 || bytes > kMostBytes) return;
    end_ = next_ + bytes, share_ = divide_up(bytes, passes);
  }

  TSENGINE_INLINE void fetch_share() {
    for (const auto stop = std::min(end_, next_ + share_); next_ < stop; next_ += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
    }
  }

 private:
  // More would push the tile out of the L2 cache, and is a sign that little of it is wanted.
  static constexpr Index kMostBytes = 64 << 10;

  std::uintptr_t next_ = 0, end_ = 0, share_ = 0;
};

}}
