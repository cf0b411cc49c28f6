// Moves values between sequences, each somewhere in memory, and a tile of [row][lane].
// Long runs go in blocks as wide as a vector, and others in blocks of 16 bytes square.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

template <int... Picks, class V>
TSENGINE_INLINE V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Picks...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Picks...});
#endif
}

TSENGINE_INLINE void transpose(Vec128<float> (&m)[4]) {
  const auto a = shuffle<0, 4, 1, 5>(m[0], m[1]), b = shuffle<2, 6, 3, 7>(m[0], m[1]);
  const auto c = shuffle<0, 4, 1, 5>(m[2], m[3]), d = shuffle<2, 6, 3, 7>(m[2], m[3]);
  m[0] = shuffle<0, 1, 4, 5>(a, c), m[1] = shuffle<2, 3, 6, 7>(a, c);
  m[2] = shuffle<0, 1, 4, 5>(b, d), m[3] = shuffle<2, 3, 6, 7>(b, d);
}

TSENGINE_INLINE void transpose(Vec128<double> (&m)[2]) {
  const auto first = shuffle<0, 2>(m[0], m[1]);
  m[1] = shuffle<1, 3>(m[0], m[1]), m[0] = first;
}

// Swaps the blocks of `Size` lanes that lie off the diagonal of two rows.
template <int Size, class V, int... Lanes>
TSENGINE_INLINE void swap_blocks(V& a, V& b, std::integer_sequence<int, Lanes...>) {
  constexpr int W = sizeof...(Lanes);
  const V first = shuffle<(Lanes & Size ? W + Lanes - Size : Lanes)...>(a, b);
  b = shuffle<(Lanes & Size ? W + Lanes : Lanes + Size)...>(a, b), a = first;
}

// Wider vectors, by halves.
template <int Step = 1, class V, int W>
TSENGINE_INLINE void transpose(V (&rows)[W]) {
  TSENGINE_UNROLL
  for (int i = 0; i < W; ++i) {
    if (!(i & Step))
      swap_blocks<Step>(rows[i], rows[i + Step], std::make_integer_sequence<int, W>{});
  }
  if constexpr (2 * Step < W) transpose<2 * Step>(rows);
}

// As many rows as a vector has lanes.
template <class T>
TSENGINE_NOINLINE void transpose_square(const T* from, Index from_stride, T* to, Index to_stride) {
  Vec<T> rows[kWidth<T>];
  TSENGINE_UNROLL
  for (int i = 0; i < kWidth<T>; ++i) rows[i] = load<Vec<T>>(from + i * from_stride);
  transpose(rows);
  TSENGINE_UNROLL
  for (int i = 0; i < kWidth<T>; ++i) store(to + i * to_stride, rows[i]);
}

// Within each 16 bytes: the sums of neighbouring pairs in a, and then in b.
template <class T, int... Lanes>
TSENGINE_INLINE Vec<T> sum_pairs(Vec<T> a, Vec<T> b, std::integer_sequence<int, Lanes...>) {
  constexpr int B = sizeof(Vec128<T>) / sizeof(T), W = kWidth<T>;
  constexpr auto first = [](int lane) {
    return lane / B * B + lane % (B / 2) * 2 + (lane % B < B / 2 ? 0 : W);
  };
  return shuffle<first(Lanes)...>(a, b) + shuffle<(first(Lanes) + 1)...>(a, b);
}

// The sum of the lanes of each of as many vectors as a Short has lanes.
template <class T>
TSENGINE_INLINE Vec128<T> sum_lanes_of_each(const Vec<T>* vectors) {
  constexpr auto lanes = std::make_integer_sequence<int, kWidth<T>>{};
  Vec<T> sums = sum_pairs<T>(vectors[0], vectors[1], lanes);
  if constexpr (sizeof(T) == 4)
    sums = sum_pairs<T>(sums, sum_pairs<T>(vectors[2], vectors[3], lanes), lanes);
  T parts[kWidth<T>];
  store(parts, sums);
  Vec128<T> total = load<Vec128<T>>(parts);
  for (Index at = 16 / sizeof(T); at < kWidth<T>; at += 16 / sizeof(T))
    total += load<Vec128<T>>(parts + at);
  return total;
}

// A run of values in each sequence.
struct Run {
  Index start, stride, count;
};

// Square blocks of this type, from `lane` on. Returns the first lane that they leave.
template <class Block, class T, class Item, class OffsetOf>
TSENGINE_INLINE Index transfer_blocks(Item* const* sequences, Index lane, Index lanes, T* tile,
                                      Run run, OffsetOf offset_of) {
  constexpr bool kIntoTile = std::is_const_v<Item>;
  constexpr int B = sizeof(Block) / sizeof(T);
  for (; run.stride == 1 && run.count >= B && lane + B <= lanes; lane += B) {
    Item* items[B];
    for (int k = 0; k < B; ++k) items[k] = sequences[lane + k] + run.start;
    for (Index next = 0; next < run.count; next += B) {
      const Index i = std::min(next, run.count - B);  // the last block overlaps the one before
      Block block[B];
      TSENGINE_UNROLL
      for (int k = 0; k < B; ++k) {
        block[k] = load<Block>(kIntoTile ? items[k] + i : tile + offset_of(i + k) + lane);
      }
      transpose(block);
      TSENGINE_UNROLL
      for (int k = 0; k < B; ++k) {
        if constexpr (kIntoTile) {
          store(tile + offset_of(i + k) + lane, block[k]);
        } else {
          store(items[k] + i, block[k]);
        }
      }
    }
  }
  return lane;
}

// Sequences of const T are copied into the tile, and others out of it. Value i of the run lies
// `offset_of(i)` past `tile`.
template <class T, class Item, class OffsetOf>
void transfer(Item* const* sequences, Index lanes, T* tile, Run run, OffsetOf offset_of) {
  constexpr bool kIntoTile = std::is_const_v<Item>;
  using Value = std::remove_const_t<T>;
  Index lane = 0;
  // One block of whole cache lines gains too, unless they lie so far apart that they share sets.
  const bool near = lanes > 1 && std::abs(sequences[1] - sequences[0]) * sizeof(T) <= 256;
  if (kVectorBytes > 16 && run.count >= (near && kVectorBytes == 64 ? 1 : 2) * kWidth<T>)
    lane = transfer_blocks<Vec<Value>>(sequences, lane, lanes, tile, run, offset_of);
  lane = transfer_blocks<Vec128<Value>>(sequences, lane, lanes, tile, run, offset_of);
  const auto move = [&](Index at, Index i) __attribute__((always_inline)) {
    Item* const item = sequences[at] + run.start + i * run.stride;
    if constexpr (kIntoTile) {
      tile[offset_of(i) + at] = *item;
    } else {
      *item = tile[offset_of(i) + at];
    }
  };
  // Many lanes are left if runs are short or strided, as when time is the first axis.
  if (lanes - lane >= Index(sizeof(Vec128<Value>) / sizeof(T))) {
    for (Index i = 0; i < run.count; ++i) {
      for (Index at = lane; at < lanes; ++at) move(at, i);
    }
    return;
  }
  for (; lane < lanes; ++lane) {
    for (Index i = 0; i < run.count; ++i) move(lane, i);
  }
}

struct EveryRow {
  Index stride;

  Index operator()(Index i) const { return i * stride; }
};

// How [steps, width] values lie in a sequence.
struct Strides {
  Index steps, width, step_stride, width_stride;
};

// Moves all of them for `count` sequences, in the longest contiguous runs there are.
template <class T, class Item>
void transfer(Item* const* sequences, Index count, T* tile, Index lanes, Strides in) {
  constexpr Index kTable = 256;
  if (in.width == 1) {
    transfer(sequences, count, tile, {0, in.step_stride, in.steps}, EveryRow{lanes});
  } else if (in.steps == 1 || in.step_stride == in.width * in.width_stride) {
    transfer(sequences, count, tile, {0, in.width_stride, in.steps * in.width}, EveryRow{lanes});
  } else if (in.step_stride == 1 && in.width_stride == in.steps) {  // channels first
    Index offsets[kTable];
    for (Index first = 0, step = 0, k = 0; k < in.width; first += kTable) {
      Index n = 0;
      for (; n < kTable && k < in.width; ++n) {
        offsets[n] = (step * in.width + k) * lanes;
        if (++step == in.steps) step = 0, ++k;
      }
      transfer(sequences, count, tile, {first, 1, n}, [&](Index i) { return offsets[i]; });
    }
  } else {
    for (Index step = 0; step < in.steps; ++step) {
      const Run run{step * in.step_stride, in.width_stride, in.width};
      transfer(sequences, count, tile + step * in.width * lanes, run, EveryRow{lanes});
    }
  }
}

}}
