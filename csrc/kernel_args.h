// The arguments of each kernel. Python has checked every shape, type, offset and index.
//
// Arrays belong to the caller and outlive the call. Results overlap nothing, and are written in
// full unless they are said to be added to. N counts series, C channels and K targets.
#pragma once

#include <array>
#include <limits>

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
  const GraphPlan& plan;
  Array weights;       // [models, parameters], contiguous
  Array model_index;   // [N], or none if there is one model or one for each series
  Array series_order;  // [N], the order in which to process the series, or none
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

// The state of a stack of equal recurrent layers: h, and c if they are LSTMs. Each part is
// [layers, N, units], or none: zeros on the way in, and not wanted on the way out.
using State = std::array<Array, 2>;

// What goes into a graph and what comes out, or the gradients of the same.
struct Batch {
  Array x, y;  // [N, steps, width]; with no gradient for y, it is zero
  State initial, final;
};

// Series of any length for a convolution. The graph computes one output position.
struct ConvBatch {
  Index stride, before;
  Array x, y;  // [N, width, length], padded with zeros on both sides; [N, width, positions]
};

template <class Data>
struct ForwardCall {
  Models models;
  Data data;      // y and final are results
  Array saved{};  // result, contiguous: `saved_size` values for the backward pass, or none
};

// If the x of a Batch has more steps than the graph's input, this is a rollout: the window slides
// over them as their targets are forecast, and y has a step for each pass.
template <class Data>
struct BackwardCall {
  Models models;
  Data data;       // only x and initial are read, and the shape of a ConvBatch's y
  Data gradients;  // x, if given, and initial are results; the x of a ConvBatch is added to,
                   // and that of a Batch may have only the first steps
  Array dweights;  // zeros, which are added to; contiguous
  Array saved{};   // from the forward pass, or none
};

// The fields have the names of Python's RolloutCall, and are read from it by name.
struct RolloutOptions {
  Array origins;           // [N, origins] or none; a negative one counts from the series' end
  Array future;            // [N, rows, known], from each series' end, or none
  Array low, high, noise;  // [N, K] or none
  Array seeds;             // [N], given with noise
  std::vector<double> quantiles;
  Index steps = 0, paths = 1;
  bool carry = false, ensemble = false, argmax = false;
};

struct RolloutCall : RolloutOptions {
  Models models;  // the plan's output has one step
  // For a wavefront: the same layers on one step, with their state carried. Null if they cannot.
  const GraphPlan* one_step;
  Panel history;
  Array out;  // result, contiguous: [N, members, origins, paths or quantiles, steps, K]
};

// Read by name from Python's TrainOptions. A field keeps its default here if it is None there.
struct TrainOptions {
  Index periods = 0, steps = 0, steps_per_period = 0;  // without steps, a period is an epoch
  Index batch_size = std::numeric_limits<Index>::max(), patience = 0;
  bool shuffle = false, reshuffle = false;  // at the start, and for each later epoch
  bool sum_losses = false;                  // of a batch, in place of their mean
  std::string loss, optimizer, schedule;
  double delta = 0, lr = 0, eps = 0, momentum = 0, weight_decay = 0, clip = 0;
  std::array<double, 2> betas{};
  std::vector<double> quantiles;  // one for all the outputs, or one for each output of a step
};

enum class TrainStatus { trained, stopped, diverged, no_data };

// Contiguous: [M, parameters], [M, periods] twice, and [M].
struct TrainResult {
  Array weights, losses, validation_losses, status;
};

// M counts models, R examples, and S spans: runs of consecutive examples.
struct TrainCall {
  explicit TrainCall(const Models& models) : models(models) {}

  Models models;  // without model_index or series_order
  TrainOptions options;
  Array inputs;         // [R, steps, C]: the graph's input, then the steps that it slides over
  Array targets;        // [R, output steps, values], or a class for each step; NaN is missing
  Array first_rows;     // [S], contiguous: the example at which each span starts
  Array counts_before;  // [S + 1], contiguous: the examples in all the spans before each
  Array training_spans, validation_spans;  // [M, 2]: a model's first, and one past its last
  Array seeds;                             // [M]
  TrainResult result;
};

// How the bytes of a torch.Generator's state begin, on the CPU.
struct TorchGenerator {
  static constexpr Index kWords = 624;

  std::uint64_t seed;
  std::int32_t left, seeded;  // `left` is one more than the words that are yet to be drawn
  std::uint64_t next, state[kWords];
};

// One instruction set's kernels, for one floating-point type.
struct Kernels {
  void (*windows)(int threads, const WindowsCall&);
  void (*gather_windows)(int threads, const GatherCall&);
  Index (*saved_size)(const Models&, Index series, bool stateful);
  void (*forward)(int threads, const ForwardCall<Batch>&);
  void (*backward)(int threads, const BackwardCall<Batch>&);
  void (*conv1d)(int threads, const ForwardCall<ConvBatch>&);
  void (*conv1d_backward)(int threads, const BackwardCall<ConvBatch>&);
  void (*rollout)(int threads, const RolloutCall&);
  void (*train)(int threads, const TrainCall&);
  // `mask` is a result, contiguous, with one axis.
  void (*dropout_mask)(TorchGenerator&, double keep, const Array& mask);
};

}
