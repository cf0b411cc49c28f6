// Vectors of the instruction set being compiled. Every function here takes scalars too, and
// rounds them the same way: that is why a result does not depend on which lane computed it.
#pragma once

#include "isa/isa.h"

#define TSENGINE_INLINE inline __attribute__((always_inline))
// For a loop whose set-up would otherwise be hoisted into its caller, and paid even when unused.
#define TSENGINE_NOINLINE __attribute__((noinline))
// Before a loop whose iterations are independent, to be vectorised without checks for overlap.
#define TSENGINE_SIMD _Pragma("omp simd")
// Before a loop over an array that must live in registers.
#define TSENGINE_UNROLL _Pragma("GCC unroll 32")
// The attribute of a vector in memory, for a build whose vectors are wider than its registers.
#if !defined(TSENGINE_SPLIT_VECTORS)
#define TSENGINE_SPLIT_VECTORS
#endif

namespace tsengine { namespace {

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};

template <class T>
using Vec = typename VectorOf<T, kVectorBytes>::type;

template <class T>
using Vec128 = typename VectorOf<T, 16>::type;

// Lanes in a vector.
template <class T>
constexpr Index kWidth = kVectorBytes / sizeof(T);

#if defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = kVectorBytes == 64 ? 32 : 16;
#endif

constexpr double kLn2 = 0.693147180559945309417, kPi = 3.14159265358979323846;

// The unsigned integer as wide as T.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

template <class V, class T>
TSENGINE_INLINE V load(const T* from) {
  typedef V Unaligned __attribute__((aligned(sizeof(T)))) TSENGINE_SPLIT_VECTORS;
  return *reinterpret_cast<const Unaligned*>(from);
}

template <class V, class T>
TSENGINE_INLINE void store(T* to, V value) {
  typedef V Unaligned __attribute__((aligned(sizeof(T)))) TSENGINE_SPLIT_VECTORS;
  *reinterpret_cast<Unaligned*>(to) = value;
}

template <class V, class T>
TSENGINE_INLINE V broadcast(T value) {
  return value - V{};  // subtracting zero keeps the sign of a zero
}

template <class To, class From>
TSENGINE_INLINE To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

// a * b + c, rounded once if the instruction set can.
template <class V>
TSENGINE_INLINE V fma(V a, V b, V c) {
  if constexpr (!kHasFma) {
    return a * b + c;
  } else if constexpr (std::is_floating_point_v<V>) {
    return std::fma(a, b, c);
  } else {
    return native_fma(a, b, c);
  }
}

// An instruction set overloads these two if it has one instruction that does the same.
template <class V>
TSENGINE_INLINE V native_max(V a, V b) {
  return a > b ? a : b;
}
template <class V>
TSENGINE_INLINE V native_min(V a, V b) {
  return a < b ? a : b;
}

// Both keep a NaN in x.
template <class V>
TSENGINE_INLINE V at_least(V low, V x) {
  return native_max(low, x);
}
template <class V>
TSENGINE_INLINE V at_most(V high, V x) {
  return native_min(high, x);
}

template <class T>
TSENGINE_INLINE T sum_lanes(Vec<T> vector) {
  T lanes[kWidth<T>];
  store(lanes, vector);
  TSENGINE_UNROLL
  for (int half = kWidth<T> / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

template <class T>
TSENGINE_INLINE Vec<T> lane_numbers() {
  constexpr T kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Vec<T>>(kNumbers);
}

// Hides where a pointer or an index came from. Otherwise the compiler works out every address of a
// register block ahead of the loop and keeps them all on the stack, or vectorises a short
// remainder.
template <class T>
TSENGINE_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

constexpr Index divide_up(Index count, Index by) { return (count + by - 1) / by; }
constexpr Index round_up(Index count, Index to) { return divide_up(count, to) * to; }

template <int Size, class F>
TSENGINE_INLINE void blocks_of(Index& done, Index count, F& block) {
  for (; done + Size <= count; done += Size) block(std::integral_constant<int, Size>{}, done);
}

// Calls f(count) with a compile-time constant, for a count from 1 to `Max`.
template <int Max, int Count = 1, class F>
TSENGINE_INLINE void with_constant(Index count, F f) {
  if constexpr (Count < Max) {
    if (count > Count) return with_constant<Max, Count + 1>(count, f);
  }
  f(std::integral_constant<int, Count>{});
}

// Covers [0, count) with calls of block(size, start), as many of each size in turn as still fit.
// The size is a compile-time constant.
template <int... Sizes, class F>
TSENGINE_INLINE void in_blocks(Index count, F block) {
  Index done = 0;
  (blocks_of<Sizes>(done, count, block), ...);
}

}}
