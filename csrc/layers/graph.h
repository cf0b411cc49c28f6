// The layers of a plan, built and laid out.
#pragma once

#include "every_layer.h"  // setup.py writes it: it includes the other headers of this folder

namespace tsengine { namespace {

constexpr int kLayerNumbers = __COUNTER__;

template <class T>
class Graph {
 public:
  // Built once for each mode, and kept with the plan.
  static const Graph& of(const GraphPlan& plan, Mode mode) {
    const Memo::Key key{mode.backward, mode.stateful, mode.lookahead, mode.spare_rows};
    return plan.graphs.get<Graph>(key, plan, mode);
  }

  Graph(const GraphPlan& plan, Mode mode) : layout(plan, mode) {
    std::vector<Slot> values{layout.input};
    const std::vector<Chain> chains = find_chains(plan, mode);
    for (const LayerPlan& stage : plan.layers) {
      const Chain& chain = chains[values.size()];
      if (chain.empty()) {
        values.emplace_back();
        continue;
      }
      Inputs inputs;
      for (const Index source : stage.sources) inputs.push_back(values[source]);
      const bool hoisted = !stage.reads_input && mode.lookahead > 0 && !mode.backward;
      layout.start_stage(values.size(), hoisted ? Layout::kForever : stage.last_reader);
      const double work_before = layout.work;
      std::unique_ptr<Layer<T>> layer(chain.size() > 1
                                          ? new Blockwise<T>(chain, values, layout, build<>)
                                          : build(stage, inputs, layout));
      const bool saved = layout.end_stage();
      if (saved) saved_work += layout.work - work_before;
      Slot& y = values.emplace_back(layer->y);
      y.reads_input = stage.reads_input, y.trainable = stage.trainable;
      if (layer->is_view) continue;
      (hoisted ? constants_ : stages_).push_back({std::move(layer), y, stage.lead, saved});
      if (!hoisted) lead = std::max(lead, stage.lead);
    }
    output = values.back();
    layout.work += layout.input.size() + output.size();
  }

  // A rollout calls this once for each tile: its passes leave out what does not read the input.
  void compute_constants(const Tile<T>& tile) const {
    for (const Stage& stage : constants_) stage.layer->forward(tile);
  }

  TSENGINE_INLINE void forward(const Tile<T>& tile) const {
    const std::size_t count = stages_.size();
    // Unrolled, each call has one target. Some VMs mispredict calls with several targets.
#pragma GCC unroll 8
    for (std::size_t i = 0; i < count; ++i) stages_[i].layer->forward(tile);
  }

  // The forward pass of a tile whose saved rows are there already.
  void recompute(const Tile<T>& tile) const {
    for (const Stage& stage : stages_) {
      if (!stage.saved) stage.layer->forward(tile);
    }
  }

  // Runs only what a forecast that is made `steps` later depends on.
  void run_ahead(const Tile<T>& tile, Index steps = 1) const {
    for (const Stage& stage : stages_) {
      if (stage.lead >= steps) stage.layer->forward(tile);
    }
  }

  void backward(Tile<T>& tile) const {
    for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) {
      if (tile.requires_grad(stage->y)) stage->layer->backward(tile);
    }
  }

  Layout layout;
  Slot output;
  Index lead = 0;         // the longest of any stage
  double saved_work = 0;  // the part of the layout's work that `recompute` leaves out

 private:
  struct Stage {
    std::unique_ptr<Layer<T>> layer;
    Slot y;
    Index lead;
    bool saved;
  };

  template <int Number = 0>
  static Layer<T>* build(const LayerPlan& plan, const Inputs& inputs, Layout& layout) {
    if constexpr (Number == kLayerNumbers) {
      throw std::invalid_argument("the C++ kernels have no layer " + plan.kind);
    } else {
      Layer<T>* layer = Registered<Number>::template build<T>(plan, inputs, layout);
      return layer ? layer : build<Number + 1>(plan, inputs, layout);
    }
  }

  std::vector<Stage> stages_, constants_;
};

}}
