// The arguments of each kernel. Python has checked every shape, type, offset and index.
//
// Arrays belong to the caller and outlive the call. Results overlap nothing, and are written in
// full unless they are said to be added to. N counts series, C channels and K targets.
#pragma once

#include <array>

#include "plan.h"

namespace tsengine {

// A strided tensor, or none. Axes past its own have size one, so [N, T] is also [N, T, 1].
struct Array {
  static constexpr int kAxes = 3;

  void* data = nullptr;
  Index item_size = 0;
  Index size[kAxes] = {1, 1, 1}, stride[kAxes] = {0, 0, 0};

  explicit operator bool() const { return item_size > 0; }

  template <class T>
  T* at(Index i = 0, Index j = 0, Index k = 0) const {
    return static_cast<T*>(data) + i * stride[0] + j * stride[1] + k * stride[2];
  }
};

// Series of one length or of many.
struct Panel {
  Array values;   // [N, T, C]; with offsets, [T, C]
  Array offsets;  // [N + 1] or none

  Index count() const { return offsets ? offsets.size[0] - 1 : values.size[0]; }
  Index length(Index series) const {
    return offsets ? *offsets.at<Index>(series + 1) - *offsets.at<Index>(series) : values.size[1];
  }
  Index time_stride() const { return values.stride[offsets ? 0 : 1]; }
  Index channel_stride() const { return values.stride[offsets ? 1 : 2]; }

  template <class T>
  const T* at(Index series, Index time) const {
    return offsets ? values.at<T>(*offsets.at<Index>(series) + time) : values.at<T>(series, time);
  }
};

struct Models {
  const ChainPlan& plan;
  Array weights;  // [models, parameters], contiguous
  Array index;    // [N], or none if there is one model or one for each series
  Array order;    // [N], the order in which to take the series, or none
};

struct WindowsCall {
  Array series;  // [N, T]
  Index step;
  Array inputs, targets;  // results, contiguous: [N, windows, size] and [N, windows, horizon]
};

// Checking every index in Python would take longer than the copy, so this kernel checks the indices
// and offsets that it uses, and throws std::out_of_range.
struct GatherCall {
  Panel series;
  Array index;            // [B, 2]: series and start
  Array center, scale;    // [N, C], or both none
  Array inputs, targets;  // results, contiguous: [B, size, C] and [B, horizon, C]
};

// The state of a stack of like recurrent layers: h, and c if they are LSTMs. Each part is
// [layers, N, units], or none: zeros on the way in, and not wanted on the way out.
using State = std::array<Array, 2>;

// What goes into a chain and what comes out, or the gradients of the same.
struct Batch {
  Array x, y;  // [N, steps, width]; with no gradient for y, it is zero
  State initial, final;
};

// A chain that slides along signals, and gives one position at each stop.
struct Signals {
  Index stride, before;
  Array x, y;  // [N, width, length], padded with zeros on both sides; [N, width, positions]
};

template <class Data>
struct ForwardCall {
  Models models;
  Data data;  // y and final are results
};

template <class Data>
struct BackwardCall {
  Models models;
  Data data;       // only x and initial are read, and the shape of a signal's y
  Data gradients;  // x and initial are results; the x of signals is added to
  Array dweights;  // added to; contiguous
};

struct RolloutCall {
  Models models;  // the plan's output has one step
  Panel history;
  Array origins;             // [N, origins] or none; a negative one counts from the series' end
  Array future;              // [N, rows, known], from each series' end, or none
  std::vector<Index> known;  // the known-future channels
  Array low, high, noise;    // [N, K] or none
  Array seeds;               // [N], given with noise
  std::vector<double> quantiles;
  Index steps, paths;
  bool carry, ensemble, argmax;
  Array out;  // result, contiguous: [N, members, origins, paths or quantiles, steps, K]
};

// backends/training.py has the same, in the form that users give it. Zero is "none".
struct Recipe {
  Index periods, steps, steps_per_period;  // without steps, a period is an epoch
  Index batch_size, patience;
  bool shuffle, reshuffle;  // at the start, and for each later epoch
  bool sums;                // a batch's losses, and does not average them
  std::string loss, optimizer, schedule;
  double delta, quantile, lr, eps, momentum, weight_decay, clip;
  std::array<double, 2> betas;
};

enum class Status { trained, stopped, diverged, no_data };

// M counts models, R examples, and S spans: runs of consecutive examples.
struct TrainCall {
  Models models;  // without an index or an order
  Recipe recipe;
  Index fixed;              // how many of the first weights do not move
  std::vector<Index> held;  // the past-only channels
  Array inputs;             // [R, steps, C]: the window, then the steps that it slides over
  Array targets;            // [R, output steps, values], or a class for each step; NaN is missing
  Array first_rows;         // [S], contiguous: the example at which each span starts
  Array counts_before;      // [S + 1], contiguous: the examples in all the spans before each
  Array training_spans, validation_spans;  // [M, 2]: a model's first, and one past its last
  Array seeds;                             // [M]
  // Results, contiguous: [M, parameters], [M, periods] twice, and [M].
  Array trained, losses, validation_losses, status;
};

// One instruction set's kernels, for one floating-point type.
struct Kernels {
  void (*windows)(int threads, const WindowsCall&);
  void (*gather_windows)(int threads, const GatherCall&);
  void (*forward)(int threads, const ForwardCall<Batch>&);
  void (*backward)(int threads, const BackwardCall<Batch>&);
  void (*slide)(int threads, const ForwardCall<Signals>&);
  void (*slide_backward)(int threads, const BackwardCall<Signals>&);
  void (*rollout)(int threads, const RolloutCall&);
  void (*train)(int threads, const TrainCall&);
};

}
