// Moves values between sequences, each somewhere in memory, and a tile of [row][lane].
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// Blocks are 16 bytes square on every instruction set: wider ones would seldom fit a short window.
template <class T>
using Short = typename VectorOf<T, 16>::type;

template <int... Picks, class V>
TSENGINE_INLINE V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Picks...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Picks...});
#endif
}

TSENGINE_INLINE void transpose(Short<float> (&m)[4]) {
  const auto a = shuffle<0, 4, 1, 5>(m[0], m[1]), b = shuffle<2, 6, 3, 7>(m[0], m[1]);
  const auto c = shuffle<0, 4, 1, 5>(m[2], m[3]), d = shuffle<2, 6, 3, 7>(m[2], m[3]);
  m[0] = shuffle<0, 1, 4, 5>(a, c), m[1] = shuffle<2, 3, 6, 7>(a, c);
  m[2] = shuffle<0, 1, 4, 5>(b, d), m[3] = shuffle<2, 3, 6, 7>(b, d);
}

TSENGINE_INLINE void transpose(Short<double> (&m)[2]) {
  const auto first = shuffle<0, 2>(m[0], m[1]);
  m[1] = shuffle<1, 3>(m[0], m[1]), m[0] = first;
}

// A run of values in each sequence, and the rows that hold it in the tile.
struct Run {
  Index start, stride;  // in a sequence
  Index count, row_stride;
};

// Sequences of const T are copied into the tile, and others out of it.
template <class T, class Item>
void transfer(Item* const* sequences, Index lanes, T* tile, Run run) {
  constexpr bool kIntoTile = std::is_const_v<Item>;
  using Number = std::remove_const_t<T>;
  constexpr int B = sizeof(Short<Number>) / sizeof(T);
  Index lane = 0;
  for (; run.stride == 1 && run.count >= B && lane + B <= lanes; lane += B) {
    Item* items[B];
    for (int k = 0; k < B; ++k) items[k] = sequences[lane + k] + run.start;
    for (Index next = 0; next < run.count; next += B) {
      const Index i = std::min(next, run.count - B);  // the last block overlaps the one before
      T* rows = tile + i * run.row_stride + lane;
      Short<Number> block[B];
      for (int k = 0; k < B; ++k) {
        block[k] = load<Short<Number>>(kIntoTile ? items[k] + i : rows + k * run.row_stride);
      }
      transpose(block);
      for (int k = 0; k < B; ++k) {
        if constexpr (kIntoTile) {
          store(rows + k * run.row_stride, block[k]);
        } else {
          store(items[k] + i, block[k]);
        }
      }
    }
  }
  for (; lane < lanes; ++lane) {
    Item* items = sequences[lane] + run.start;
    for (Index i = 0; i < run.count; ++i) {
      if constexpr (kIntoTile) {
        tile[i * run.row_stride + lane] = items[i * run.stride];
      } else {
        items[i * run.stride] = tile[i * run.row_stride + lane];
      }
    }
  }
}

// How [steps, width] values lie in a sequence.
struct Strides {
  Index steps, width, step_stride, width_stride;
};

// Moves all of them for `count` sequences, in the longest contiguous runs there are.
template <class T, class Item>
void transfer(Item* const* sequences, Index count, T* tile, Index lanes, Strides in) {
  if (in.width == 1) {
    transfer(sequences, count, tile, Run{0, in.step_stride, in.steps, lanes});
  } else if (in.steps == 1 || in.step_stride == in.width * in.width_stride) {
    transfer(sequences, count, tile, Run{0, in.width_stride, in.steps * in.width, lanes});
  } else if (in.step_stride == 1) {
    for (Index k = 0; k < in.width; ++k) {
      const Run run{k * in.width_stride, 1, in.steps, in.width * lanes};
      transfer(sequences, count, tile + k * lanes, run);
    }
  } else {
    for (Index step = 0; step < in.steps; ++step) {
      const Run run{step * in.step_stride, in.width_stride, in.width, lanes};
      transfer(sequences, count, tile + step * in.width * lanes, run);
    }
  }
}

}}
