#include <algorithm>

#include "runtime.h"

namespace tsengine {

namespace {

constexpr std::align_val_t kCacheLine{64};

// Scratch memory between calls, oldest first. Nothing waits for its lock, which a fork may inherit
// as held: whoever finds it busy goes to malloc.
class KeptBlocks {
 public:
  using Block = Scratch::Block;

  // The smallest of this thread's that is large enough, and not far larger; or one without data.
  Block take(std::size_t bytes) {
    Block found{nullptr, bytes, std::this_thread::get_id()};
    if (!is_kept(bytes) || busy_.exchange(true)) return found;
    Block* best = nullptr;
    for (Block* block = blocks_; block < blocks_ + count_; ++block) {
      const bool fits = block->owner == found.owner && block->bytes / bytes == 1;
      if (fits && (!best || block->bytes <= best->bytes)) best = block;
    }
    if (best) found = remove(best);
    busy_ = false;
    return found;
  }

  void keep_or_free(const Block& block) {
    if (!is_kept(block.bytes) || busy_.exchange(true))
      return operator delete(block.data, kCacheLine);
    while (count_ == kMaxBlocks || total_ + block.bytes > kMaxBytes)
      operator delete(remove(blocks_).data, kCacheLine);
    blocks_[count_++] = block, total_ += block.bytes;
    busy_ = false;
  }

 private:
  // In all, as much as glibc itself may keep at the top of its heap.
  static constexpr std::size_t kMinBytes = 64 << 10, kMaxBytes = 64 << 20, kMaxBlocks = 128;

  static bool is_kept([[maybe_unused]] std::size_t bytes) {
#if defined(__SANITIZE_ADDRESS__)
    return false;  // it would hide overruns and stale values
#else
    return bytes >= kMinBytes && bytes <= kMaxBytes / 2;
#endif
  }

  Block remove(Block* block) {
    const Block removed = *block;
    std::copy(block + 1, blocks_ + count_--, block);
    total_ -= removed.bytes;
    return removed;
  }

  Block blocks_[kMaxBlocks]{};
  std::size_t count_ = 0, total_ = 0;
  std::atomic<bool> busy_{false};
} kept_blocks;

}

Scratch::Scratch(std::size_t bytes) : block_(kept_blocks.take(bytes)) {
  if (bytes > 0 && !block_.data) block_.data = operator new(bytes, kCacheLine);
}

Scratch::~Scratch() { kept_blocks.keep_or_free(block_); }

}
