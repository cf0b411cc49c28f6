// A chain of layers, as Python describes it to the kernels.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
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

  // The first two throw for a name that the layer does not have. An option of None is zero.
  double option(const std::string& name) const { return find(options, "option", name); }
  Parameter parameter(const std::string& name) const { return find(parameters, "parameter", name); }
  Parameter optional_parameter(const std::string& name) const {
    return parameters.count(name) ? parameter(name) : Parameter{};
  }

 private:
  template <class Value>
  Value find(const std::map<std::string, Value>& values, const char* what,
             const std::string& name) const {
    const auto found = values.find(name);
    if (found == values.end()) throw std::invalid_argument(kind + " has no " + what + " " + name);
    return found->second;
  }
};

struct ChainPlan {
  Index steps, channels;       // of the input
  std::vector<Index> targets;  // the channels that the output forecasts
  Index outputs, parameter_count, state_size;
  std::vector<LayerPlan> layers;
};

}
