// A chain of layers, as Python describes it to the kernels.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tsengine {

using Index = std::int64_t;

// A row-major block of a model's weights. An absent one has no rows.
struct Parameter {
  Index offset = 0, rows = 0, columns = 0;

  explicit operator bool() const { return rows > 0; }
};

struct LayerPlan {
  std::string kind, activation;
  std::map<std::string, double> options;
  std::map<std::string, Parameter> parameters;

  double option(const std::string& name, double otherwise = 0) const {
    const auto found = options.find(name);
    return found == options.end() ? otherwise : found->second;
  }
  Parameter parameter(const std::string& name) const {
    const auto found = parameters.find(name);
    return found == parameters.end() ? Parameter{} : found->second;
  }
};

struct ChainPlan {
  Index steps, channels;       // of the input
  std::vector<Index> targets;  // the channels that the output forecasts
  Index outputs, parameter_count, state_size;
  std::vector<LayerPlan> layers;
};

}
