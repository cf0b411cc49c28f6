// Quantiles of many columns at once.
#pragma once

#include "simd/vec.h"

namespace tsengine { namespace {

// Sorts each lane of `count` vectors with Batcher's merge exchange. Its comparisons do not depend
// on the data, so lanes sort side by side without a branch.
template <class T>
void sort_lanes(T* rows, Index count) {
  constexpr Index W = kWidth<T>;
  Index top = 1;
  while (2 * top < count) top *= 2;
  for (Index p = top; p > 0; p /= 2) {
    for (Index q = 2 * top, distance = p, first = 0; q > p; q /= 2, distance = q - p, first = p) {
      for (Index block = first; block + distance < count; block += 2 * p) {
        for (Index i = block; i < std::min(block + p, count - distance); ++i) {
          const auto a = load<Vec<T>>(rows + i * W), b = load<Vec<T>>(rows + (i + distance) * W);
          store(rows + i * W, at_most(a, b));
          store(rows + (i + distance) * W, at_least(b, a));
        }
      }
    }
  }
}

// samples [count, columns] -> out [levels, columns], as torch.quantile: interpolated linearly,
// and NaN for a column that holds one. `scratch` holds `count` vectors, and `samples` has
// one spare vector past its end.
template <class T>
void quantiles(const T* samples, Index count, Index columns, const std::vector<double>& levels,
               T* scratch, T* out) {
  constexpr Index W = kWidth<T>;
  for (Index first = 0; first < columns; first += W) {
    Vec<T> nan_lanes{};
    for (Index i = 0; i < count; ++i) {
      const auto sample = load<Vec<T>>(samples + i * columns + first);
      nan_lanes = sample != sample ? sample : nan_lanes;
      store(scratch + i * W, sample);
    }
    sort_lanes(scratch, count);
    for (std::size_t level = 0; level < levels.size(); ++level) {
      const double rank = levels[level] * (count - 1);
      const T* below = scratch + Index(rank) * W;
      const T fraction = T(rank - Index(rank));
      for (Index k = 0; k < std::min(W, columns - first); ++k) {
        const T interpolated = fraction > 0 ? fraction * (below[W + k] - below[k]) : 0;
        out[level * columns + first + k] = below[k] + interpolated + nan_lanes[k];
      }
    }
  }
}

}}
