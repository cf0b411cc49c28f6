// The mask that torch's dropout would draw, from the same Mersenne Twister, many words at a time.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

class MersenneTwister {
 public:
  static constexpr Index kWords = TorchGenerator::kWords;

  explicit MersenneTwister(const TorchGenerator& generator)
      : next_(generator.left > 1 ? std::min<std::uint64_t>(generator.next, kWords) : kWords) {
    for (Index i = 0; i < kWords; ++i) state_[i] = generator.state[i];
  }

  void store(TorchGenerator& generator) const {
    for (Index i = 0; i < kWords; ++i) generator.state[i] = state_[i];
    generator.next = next_, generator.left = kWords + 1 - next_;
  }

  void draw(std::uint32_t* __restrict words, Index count) {
    for (Index some; count > 0; words += some, next_ += some, count -= some) {
      if (next_ == kWords) twist();
      some = std::min(count, kWords - next_);
      for (Index i = 0; i < some; ++i) words[i] = tempered(state_[next_ + i]);
    }
  }

 private:
  static constexpr Index kMiddle = 397;

  static TSENGINE_INLINE std::uint32_t tempered(std::uint32_t y) {
    y ^= y >> 11;
    y ^= (y << 7) & 0x9d2c5680;
    y ^= (y << 15) & 0xefc60000;
    return y ^ (y >> 18);
  }

  TSENGINE_INLINE void twist_word(Index i, Index after, Index middle) {
    const std::uint32_t joined = (state_[i] & 0x80000000) | (state_[after] & 0x7fffffff);
    state_[i] = state_[middle] ^ (joined >> 1) ^ (-(joined & 1) & 0x9908b0df);
  }

  void twist() {
    for (Index i = 0; i < kWords - kMiddle; ++i) twist_word(i, i + 1, i + kMiddle);
    for (Index i = kWords - kMiddle; i < kWords - 1; ++i)
      twist_word(i, i + 1, i + kMiddle - kWords);
    twist_word(kWords - 1, 0, kMiddle - 1);
    next_ = 0;
  }

  std::uint32_t state_[kWords];
  Index next_;
};

// A value is kept if a uniform double is below `keep`. That is the low 53 bits of two words.
template <class T>
void dropout_mask(TorchGenerator& generator, double keep, const Array& mask) {
  constexpr Index kBlock = 1024;
  const std::int64_t limit = std::ceil(std::ldexp(keep, 53));
  const T scale = T(1) / T(keep);
  MersenneTwister twister(generator);
  std::uint32_t words[2 * kBlock];
  for (Index first = 0; first < mask.size[0]; first += kBlock) {
    const Index count = std::min(kBlock, mask.size[0] - first);
    twister.draw(words, 2 * count);
    T* const values = mask.at<T>(first);
    TSENGINE_SIMD
    for (Index i = 0; i < count; ++i) {
      const std::int64_t uniform = std::int64_t(words[2 * i] & 0x1fffff) << 32 | words[2 * i + 1];
      values[i] = uniform < limit ? scale : 0;
    }
  }
  twister.store(generator);
}

}}
