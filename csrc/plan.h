// A graph of layers, as Python describes it to the kernels.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "memo.h"

namespace tsengine {

using Index = std::int64_t;

// A row-major block of a model's weights. An absent one has no rows.
struct Parameter {
  Index offset = 0, rows = 0, columns = 0;

  explicit operator bool() const { return rows > 0; }
};

// Stages are numbered from 1, as the input is stage 0.
struct LayerPlan {
  std::string kind;
  std::vector<Index> sources;   // the stages that it reads
  Index steps, width;           // of its output
  bool reads_input, trainable;  // it depends on the input; on weights that are not fixed
  Index last_reader;            // the last stage that needs its output
  Index lead;                   // how many steps before a forecast it must start to run
  std::map<std::string, std::string> words;  // an option of None is "none"
  std::map<std::string, std::vector<double>> numbers;
  std::map<std::string, Parameter> parameters;

  // All but the last throw for a name that the layer does not have.
  const std::string& word(const std::string& name) const { return find(words, "option", name); }
  const std::vector<double>& list(const std::string& name) const {
    return find(numbers, "option", name);
  }
  double option(const std::string& name) const { return list(name).at(0); }
  Parameter parameter(const std::string& name) const { return find(parameters, "parameter", name); }
  Parameter optional_parameter(const std::string& name) const {
    return parameters.count(name) ? parameter(name) : Parameter{};
  }

  // The position of an option's value among `choices`.
  template <class Enum, std::size_t N>
  Enum choice(const std::string& name, const char* const (&choices)[N]) const {
    const std::string& value = word(name);
    for (std::size_t i = 0; i < N; ++i) {
      if (value == choices[i]) return Enum(i);
    }
    throw std::invalid_argument("the C++ kernels have no " + kind + " with the " + name + " " +
                                value);
  }

 private:
  template <class Value>
  const Value& find(const std::map<std::string, Value>& values, const char* what,
                    const std::string& name) const {
    const auto found = values.find(name);
    if (found == values.end()) throw std::invalid_argument(kind + " has no " + what + " " + name);
    return found->second;
  }
};

struct GraphPlan {
  Index window, future_steps, channels;          // the input has the steps of both
  std::vector<Index> targets, known, past_only;  // the channels of each role
  Index outputs, parameter_count;
  Index fixed_count;  // how many of the first weights are not trained
  Index state_size;
  std::vector<LayerPlan> layers;  // the last gives the output
  Memo graphs{};                  // as they have been built from it

  Index steps() const { return window + future_steps; }
};

}
