// Runs a chain of stages on a few steps at a time, so that the values inside it, such as the scores
// of an attention, never leave the cache. The backward pass computes them again for each block.
#pragma once

#include "layers/base.h"

namespace tsengine { namespace {

// Stages in order, of which only the last is read by any other.
using Chain = std::vector<Index>;

inline bool is_product(const LayerPlan& stage) { return stage.kind == "MatMul"; }

// Whether each step of a stage needs only that step of its inputs, or of a product's first input.
inline bool works_by_step(const GraphPlan& plan, const LayerPlan& stage) {
  if (stage.kind == "Reduce") {
    const Index x = stage.sources[0];
    return stage.steps == (x ? plan.layers[x - 1].steps : plan.steps());
  }
  return stage.kind == "Elementwise" || stage.kind == "Activate" || is_product(stage);
}

// For each stage, the chain that ends there. It is empty for a stage inside a later one's chain.
inline std::vector<Chain> find_chains(const GraphPlan& plan, Mode mode) {
  // With fewer values inside, running a chain again costs more than keeping them.
  constexpr Index kLeastHidden = 4096, kUnread = -1, kSeveral = 0;
  const Index count = plan.layers.size();
  std::vector<Index> ends(count + 1, kUnread), hidden(count + 1);
  for (Index n = count; n > 0; --n) {
    const LayerPlan& stage = plan.layers[n - 1];
    const bool fits = mode.backward && stage.steps > 1 && works_by_step(plan, stage);
    const LayerPlan& last = plan.layers[(ends[n] > 0 ? ends[n] : n) - 1];
    const bool joins = fits && ends[n] > 0 && last.steps == stage.steps && last.lead == stage.lead;
    joins ? hidden[ends[n]] += stage.steps * stage.width : ends[n] = n;
    for (std::size_t i = 0; i < stage.sources.size(); ++i) {
      Index& end = ends[stage.sources[i]];
      const bool by_step = fits && !(is_product(stage) && i == 1);
      end = by_step && (end == kUnread || end == ends[n]) ? ends[n] : kSeveral;
    }
  }
  std::vector<Chain> chains(count + 1);
  for (Index n = 1; n <= count; ++n)
    chains[hidden[ends[n]] < kLeastHidden ? n : ends[n]].push_back(n);
  return chains;
}

template <class T>
class Blockwise : public Layer<T> {
  using Layer<T>::y;
  // A block has a multiple of these steps, and about so many values in its widest stage.
  static constexpr Index kSteps = 4, kValues = 384;

 public:
  using Build = Layer<T>* (*)(const LayerPlan&, const Inputs&, Layout&);

  // `values` are the outputs of the stages so far.
  Blockwise(const Chain& chain, std::vector<Slot> values, Layout& layout, Build build) {
    const std::vector<LayerPlan>& stages = layout.plan.layers;
    const LayerPlan& last = stages[chain.back() - 1];
    Index group = last.steps, width = 1;  // no block spans two matrices of a product
    for (const Index n : chain) {
      const LayerPlan& stage = stages[n - 1];
      if (is_product(stage)) group = std::gcd(group, stage.steps / Index(stage.option("groups")));
      width = std::max(width, stage.width);
    }
    const Index most = kSteps * std::max<Index>(1, kValues / width / kSteps);

    values.resize(chain.back() + 1);
    Index end = layout.rows;
    double work = 0;
    for (Index first = 0; first < last.steps; first += blocks_.back().steps) {
      Layout own = layout.for_temporaries();  // so every block gets the same rows
      Block& block = blocks_.emplace_back(Block{first, std::min(most, group - first % group), {}});
      for (const Index n : chain) {
        LayerPlan stage = stages[n - 1];
        const Inputs inputs = inputs_of(block, stage, chain, values);
        stage.steps = block.steps, stage.numbers["groups"] = {1};
        Slot& result = block.layers.emplace_back(build(stage, inputs, own))->y;
        result.reads_input = stage.reads_input, result.trainable = stage.trainable;
        values[n] = result;
      }
      end = std::max(end, own.rows), work += own.work;
    }
    temporaries_ = layout.allocate_scratch(1, end - layout.rows);
    layout.save_if_costly(work / (last.steps * last.width));
    y = layout.allocate(last.steps, last.width);
    layout.work += work;
  }

  void forward(const Tile<T>& tile) const override {
    for (const Block& block : blocks_) {
      const Slot& result = run(block, tile);
      copy(tile.value(result), tile.value(y.step(block.first)), tile.size(result));
    }
  }

  void backward(Tile<T>& tile) const override {
    for (const Block& block : blocks_) {
      const Slot& result = run(block, tile);
      std::fill_n(tile.gradient(temporaries_), tile.size(temporaries_), T(0));
      copy(tile.gradient(y.step(block.first)), tile.gradient(result), tile.size(result));
      for (auto layer = block.layers.rbegin(); layer != block.layers.rend(); ++layer) {
        if (tile.requires_grad((*layer)->y)) (*layer)->backward(tile);
      }
    }
  }

 private:
  struct Block {
    Index first, steps;
    std::vector<std::unique_ptr<Layer<T>>> layers;
  };

  static Inputs inputs_of(const Block& block, const LayerPlan& stage, const Chain& chain,
                          const std::vector<Slot>& values) {
    Inputs inputs;
    for (const Index source : stage.sources) {
      const Slot& x = values[source];
      if (is_product(stage) && !inputs.empty()) {
        const Index groups = stage.option("groups"), rows = x.steps / groups;
        inputs.push_back(x.steps_from(block.first / (stage.steps / groups) * rows, rows));
      } else {
        const bool is_cut = x.steps == 1 || std::binary_search(chain.begin(), chain.end(), source);
        inputs.push_back(is_cut ? x : x.steps_from(block.first, block.steps));
      }
    }
    return inputs;
  }

  static const Slot& run(const Block& block, const Tile<T>& tile) {
    for (const auto& layer : block.layers) layer->forward(tile);
    return block.layers.back()->y;
  }

  std::vector<Block> blocks_;
  Slot temporaries_;
};

}}
