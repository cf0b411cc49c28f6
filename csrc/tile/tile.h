// One thread's working memory: the values of a few sequences, laid out as [row][lane].
#pragma once

#include "simd/activations.h"
#include "simd/transpose.h"
#include "tile/layout.h"
#include "tile/multiply_lanes.h"
#include "tile/multiply_units.h"
#include "tile/multiply_with_head.h"
#include "tile/weight_gradients.h"

namespace tsengine { namespace {

// Wider tiles would gain nothing: at this width the calls between layers no longer count.
template <class T>
constexpr Index kMaxLanes = 24 * kWidth<T>;

// The most sequences that a tile may hold.
struct Capacity {
  Index shared;  // if they have one model
  Index mixed;   // if they have several; zero if the weights are too large for that
  bool transposes =
      true;  // whether a lone sequence uses its weights often enough to transpose them
};

// With a backward pass, saved rows lie in the tile, unless each direction is a call of its own.
enum class Passes { all, forward_to_saved, backward_from_saved };

template <class T>
class Tile {
 public:
  Tile(const Layout& layout, const Array& weights, Capacity capacity, Passes passes = Passes::all)
      : layout_(layout),
        models_(weights),
        transposes_(capacity.transposes),
        values_((layout.rows + (passes == Passes::all ? layout.saved_rows : 0)) * capacity.shared),
        gradients_(layout.mode.backward && passes != Passes::forward_to_saved
                       ? (layout.rows + layout.saved_rows) * capacity.shared
                       : 0),
        packed_weights_(layout.plan.parameter_count * std::max<Index>(2, capacity.mixed)),
        dweights_(layout.plan.parameter_count, layout.plan.fixed_count) {}

  static double bytes(const Layout& layout, Capacity capacity) {
    const double copies = 2 + capacity.mixed;
    const double rows = double(layout.rows + layout.saved_rows) * (layout.mode.backward ? 2 : 1);
    return sizeof(T) * (rows * capacity.shared + copies * layout.plan.parameter_count);
  }

  // Starts on `count` sequences from a zero state, and chooses what its lanes are.
  // `model_of(i)` is the model of sequence i.
  template <class ModelOf>
  void start(Index count, ModelOf model_of) {
    const Index model = model_of(0);
    bool shared = true;
    for (Index i = 1; models_.size[0] > 1 && shared && i < count; ++i)
      shared = model_of(i) == model;
    count_ = count, lanes_ = round_up(count, kWidth<T>);
    if (count == 1 && !transposes_) {
      assignment_ = Assignment::stored_units, weights_ = models_.at<T>(model), lanes_ = 1;
    } else if (count == 1) {
      assign_units(model);
    } else if (shared) {
      assignment_ = Assignment::sequences, weights_ = models_.at<T>(model);
    } else {
      assignment_ = Assignment::models, weights_ = packed_weights_.data(), transposed_model_ = -1;
      read(packed_weights_.data(), {1, layout_.plan.parameter_count, 0, 1},
           [&](Index i) { return models_.at<T>(model_of(i)); });
    }
    first_values_ = regions_of(values_), first_gradients_ = regions_of(gradients_);
    std::fill_n(value(layout_.initial), size(layout_.initial), T(0));
  }

  // After `start`: the saved rows lie in the caller's memory.
  void use_saved(T* rows) { first_values_[Region::saved] = rows; }

  Index count() const { return count_; }
  // The count, rounded up to whole vectors. Padding lanes repeat the last sequence.
  Index lanes() const { return lanes_; }
  Index size(const Slot& slot) const { return slot.size() * lanes_; }

  T* value(const Slot& slot) const { return first_values_[slot.region] + slot.row * lanes_; }
  T* gradient(const Slot& slot) const { return first_gradients_[slot.region] + slot.row * lanes_; }
  void clear_gradients(bool of_input = true) const {
    const Slot& input = layout_.zeroed.front();
    if (of_input) std::fill_n(gradient(input), std::min(input.size(), input_rows_) * lanes_, T(0));
    for (auto run = layout_.zeroed.begin() + 1; run != layout_.zeroed.end(); ++run)
      std::fill_n(gradient(*run), size(*run), T(0));
  }
  void fill_padding_lanes(T* rows, Index count, T value) const {
    for (Index row = 0; count_ < lanes_ && row < count; ++row, rows += lanes_) {
      std::fill(rows + count_, rows + lanes_, value);
    }
  }

  // Training needs no gradient for its input, unless that holds its own forecasts.
  void set_input_requires_grad(bool wanted) { input_requires_grad_ = wanted; }
  // The gradient of the input's later rows, such as dropout's masks, is then not valid.
  void limit_input_gradient(Index rows) { input_rows_ = rows; }
  bool requires_grad(const Slot& slot) const {
    if (slot.region == Region::window && slot.row >= input_rows_) return false;
    return slot.trainable || (slot.reads_input && input_requires_grad_);
  }
  void weights_changed() { transposed_model_ = -1; }
  WeightGradients<T>& dweights() { return dweights_; }

  // Puts the input window `steps` past its start.
  void slide_to(Index steps) {
    const Index slid = steps * layout_.input.width * lanes_;
    first_values_[Region::window] = values_.data() + slid;
    if (gradients_.data()) first_gradients_[Region::window] = gradients_.data() + slid;
  }

  // In a rollout, how many steps the graph has run for.
  Index time() const { return time_; }
  void set_time(Index time) { time_ = time; }

  // Fills `rows` from memory, where sequence i starts at `address(i)`.
  template <class Address>
  void read(T* rows, Strides strides, Address address) const {
    const T* sequences[kMaxLanes<T>];
    for (Index i = 0; i < count_; ++i) sequences[i] = address(i);
    std::fill(sequences + count_, sequences + lanes_, sequences[count_ - 1]);
    transfer(sequences, lanes_, rows, lanes_, strides);
  }

  template <class Address>
  void write(const T* rows, Strides strides, Address address) const {
    T* sequences[kMaxLanes<T>];
    for (Index i = 0; i < count_; ++i) sequences[i] = address(i);
    transfer(sequences, count_, rows, lanes_, strides);
  }

  Matrix matrix(const Parameter& parameter) const {
    if (assignment_ == Assignment::units) return {parameter.offset, 1, parameter.rows};
    return {parameter.offset, parameter.columns, 1};
  }

  // The same from `column` on, as the backward pass reads it: its rows are the layer's inputs.
  Matrix transposed(const Parameter& parameter, Index column = 0) const {
    const Index copy = assignment_ == Assignment::units ? layout_.plan.parameter_count : 0;
    return {copy + parameter.offset + column, 1, parameter.columns};
  }

  TSENGINE_INLINE void compute(const Product<T>& product) const {
    if (product.columns > kLongSum) return compute_in_chunks(product);
    multiply(product);
  }

  TSENGINE_INLINE void compute(const ProductWithHead<T>& p) const {
    if (assignment_ == Assignment::sequences) {
      multiply_with_head(p, SharedWeights<T>{weights_}, lanes_);
    } else if (assignment_ == Assignment::models) {
      multiply_with_head(p, LaneWeights<T>{weights_, lanes_}, lanes_);
    } else {
      multiply_units_with_head(p, matrix(p.weight), weights_);
    }
  }

 private:
  enum class Assignment { sequences, models, units, stored_units };

  ByRegion<T*> regions_of(const Buffer<T>& buffer) const {
    T* const first = buffer.data();
    return {first, first, first ? first + layout_.rows * lanes_ : nullptr};
  }

  // Sums each chunk of columns from zero, and then the chunks in order.
  TSENGINE_NOINLINE void compute_in_chunks(const Product<T>& whole) const {
    alignas(64) T sums[8 * kMaxLanes<T>];
    const Index group = std::size(sums) / lanes_ / 4 * 4;
    for (Index row = 0; row < whole.rows; row += group) {
      const Index rows = std::min(group, whole.rows - row);
      Product<T> biases(sums, rows);
      for (int i = 0; i < whole.bias_count; ++i)
        biases.biases[biases.bias_count++] = whole.biases[i] + row;
      multiply(biases);
      for (int t = 0; t < whole.term_count; ++t) {
        const auto [matrix, x, columns, stride] = whole.terms[t];
        for (Index first = 0; first < columns; first += kChunk) {
          const Index count = std::min(kChunk, columns - first);
          multiply(Product<T>(sums, rows)
                       .plus(matrix.from(row, first), x + first * stride * lanes_, count, stride)
                       .added_to_y());
        }
      }
      T* y = whole.y + row * lanes_;
      const T floor = whole.relu ? 0 : -std::numeric_limits<T>::infinity();
      for (Index r = 0; r < rows; ++r) {
        const T *sum = sums + r * lanes_, scale = whole.scale;
        const T* addend =
            whole.addend ? whole.addend + (row + r) * whole.addend_stride * lanes_ : nullptr;
        TSENGINE_SIMD
        for (Index i = 0; i < lanes_; ++i)
          y[r * lanes_ + i] = (addend ? addend[i] : 0) + scale * at_least(floor, sum[i]);
      }
      if (whole.relu_output)
        activation_backward(Activation::relu, whole.relu_output + row * lanes_, y, rows * lanes_);
    }
  }

  TSENGINE_INLINE void multiply(const Product<T>& product) const {
    if (assignment_ == Assignment::sequences) {
      multiply_lanes(product, SharedWeights<T>{weights_}, lanes_);
    } else if (assignment_ == Assignment::models) {
      multiply_lanes(product, LaneWeights<T>{weights_, lanes_}, lanes_);
    } else if (assignment_ == Assignment::units) {
      multiply_units(product, weights_);
    } else {
      multiply_stored_units(product, weights_);
    }
  }

  // Weights are laid out transposed, and for a backward pass again as they are stored.
  void assign_units(Index model) {
    assignment_ = Assignment::units, weights_ = packed_weights_.data(), lanes_ = 1;
    if (std::exchange(transposed_model_, model) == model) return;
    const Index parameters = layout_.plan.parameter_count;
    if (layout_.mode.backward)
      std::copy_n(models_.at<T>(model), parameters, packed_weights_.data() + parameters);
    for (const LayerPlan& layer : layout_.plan.layers) {
      for (const auto& [name, block] : layer.parameters) {
        const T* rows[kMaxLanes<T>];
        for (Index first = 0; first < block.rows; first += kMaxLanes<T>) {
          const Index count = std::min(kMaxLanes<T>, block.rows - first);
          for (Index i = 0; i < count; ++i) {
            rows[i] = models_.at<T>(model) + block.offset + (first + i) * block.columns;
          }
          T* transposed = packed_weights_.data() + block.offset + first;
          transfer(rows, count, transposed, {0, 1, block.columns}, EveryRow{block.rows});
        }
      }
    }
  }

  const Layout& layout_;
  const Array& models_;
  bool transposes_;
  Buffer<T> values_, gradients_;  // with the same layout
  Buffer<T> packed_weights_;      // weights as the assignment needs them, if not as they are stored
  WeightGradients<T> dweights_;
  ByRegion<T*> first_values_{}, first_gradients_{};
  Assignment assignment_ = Assignment::sequences;
  const T* weights_ = nullptr;
  Index transposed_model_ = -1;
  Index count_ = 0, lanes_ = 0, time_ = 0;
  bool input_requires_grad_ = true;
  Index input_rows_ = std::numeric_limits<Index>::max();
};

}}
