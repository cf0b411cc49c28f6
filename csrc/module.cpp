// The Python module. It reads tensors through their Python methods, so it needs no torch headers
// and one build serves every version of torch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <sys/mman.h>

#include "isa/isa.h"

namespace py = pybind11;
using namespace py::literals;
using namespace tsengine;

// A Python string that is interned once and never freed, as it may outlive the interpreter.
#define TSENGINE_NAME(text)                                              \
  [] {                                                                   \
    static const py::handle interned = PyUnicode_InternFromString(text); \
    return interned;                                                     \
  }()

template <>
struct py::detail::type_caster<Array> {
  PYBIND11_TYPE_CASTER(Array, const_name("Tensor | None"));

  bool load(handle tensor, bool) {
    if (tensor.is_none()) return true;
    const auto address = call(tensor, TSENGINE_NAME("data_ptr")).cast<std::uintptr_t>();
    value.data = reinterpret_cast<void*>(address);
    value.item_size = tensor.attr(TSENGINE_NAME("itemsize")).cast<Index>();
    const object storage = call(tensor, TSENGINE_NAME("untyped_storage"));
    const Index stored = call(storage, TSENGINE_NAME("nbytes")).cast<Index>() / value.item_size;

    const tuple sizes = tensor.attr(TSENGINE_NAME("shape"));
    const tuple strides = call(tensor, TSENGINE_NAME("stride"));
    double last = call(tensor, TSENGINE_NAME("storage_offset")).cast<Index>();
    bool empty = false;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      const Index size = sizes[axis].cast<Index>(), step = strides[axis].cast<Index>();
      last += double(size - 1) * step, empty |= size == 0;
      // An axis of one element may have any stride, even one that overflows an address.
      if (axis < Array::kAxes) value.size[axis] = size, value.stride[axis] = std::min(step, stored);
    }
    if (empty) return true;
    if (!address || last >= stored) {
      throw value_error("a tensor has elements but no memory for them: was its storage resized?");
    }
    if (address % value.item_size) {
      throw value_error("a tensor starts at an address that is not aligned: pass a .clone()");
    }
    return true;
  }

 private:
  // Unlike attr(method)(), it builds no bound method.
  static object call(handle self, handle method) {
    PyObject* const result = PyObject_CallMethodNoArgs(self.ptr(), method.ptr());
    if (!result) throw error_already_set();
    return reinterpret_steal<object>(result);
  }
};

void tsengine::check_interrupt() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals()) throw py::error_already_set();
}

void tsengine::report_progress(double fraction) {
  const py::gil_scoped_acquire gil;
  py::module_::import("tsengine.progress").attr("report")(fraction);
}

void tsengine::require_scratch(double bytes) {
  if (bytes < (64 << 20)) return;  // not worth taking the GIL to ask
  const py::gil_scoped_acquire gil;
  py::module_::import("tsengine.backends.memory")
      .attr("require_memory")("the working space", bytes);
}

namespace {

// Those that this machine can run, fastest first.
std::vector<const InstructionSet*> instruction_sets() {
  std::vector<const InstructionSet*> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      sets.push_back(&kAvx512);
    }
    sets.push_back(&kAvx2);
  }
#endif
  sets.push_back(&kBaseline);
#if defined(TSENGINE_EMULATE_AVX512)
  sets.push_back(&kEmulatedAvx512);
#endif
  return sets;
}

void share_threads_with_torch() {
  const py::object path = py::module_::import("torch._C").attr("__file__");
  const auto library = py::module_::import("os").attr("fsencode")(path).cast<std::string>();
  if (share_openmp_with(library.c_str())) return;
  py::module_::import("warnings")
      .attr("warn")("this torch has no OpenMP, so tsengine starts threads anew for each call");
}

// Touching a large result one 4 KiB page at a time can take longer than computing it.
void prefer_huge_pages([[maybe_unused]] const Array& result) {
#if defined(MADV_HUGEPAGE)
  constexpr std::uintptr_t kHugePage = 2 << 20;
  Index items = 0;
  for (int axis = 0; axis < Array::kAxes; ++axis) {
    items = std::max(items, result.size[axis] * result.stride[axis]);
  }
  const auto start = reinterpret_cast<std::uintptr_t>(result.data);
  const auto first = (start + kHugePage - 1) / kHugePage * kHugePage;
  const auto last = (start + items * result.item_size) / kHugePage * kHugePage;
  if (start && first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

struct IsaKernels {
  const InstructionSet& set;

  const Kernels& in_type_of(const Array& array) const {
    return array.item_size == sizeof(float) ? set.float32 : set.float64;
  }

  // Runs a kernel, without the GIL, in the type of its `result`.
  template <class Call>
  void run(void (*Kernels::*kernel)(int, const Call&), int threads, const Array& result,
           const Call& call) const {
    const py::gil_scoped_release released;
    prefer_huge_pages(result);
    (in_type_of(result).*kernel)(threads, call);
  }
};

IsaKernels kernels_named(const std::string& name) {
  for (const InstructionSet* set : instruction_sets()) {
    if (name == set->name) return {*set};
  }
  throw py::value_error("this machine cannot run the instruction set " + name);
}

void bind_plans(py::module_& module) {
  using Indices = std::vector<Index>;
  py::class_<Parameter>(module, "Parameter")
      .def(py::init<Index, Index, Index>(), "offset"_a, "rows"_a, "columns"_a);
  py::class_<LayerPlan>(module, "LayerPlan")
      .def(py::init<std::string, Indices, Index, Index, bool, bool, Index, Index,
                    decltype(LayerPlan::words), decltype(LayerPlan::numbers),
                    decltype(LayerPlan::parameters)>(),
           "kind"_a, "sources"_a, "steps"_a, "width"_a, "reads_input"_a, "trainable"_a,
           "last_reader"_a, "lead"_a, "words"_a, "numbers"_a, "parameters"_a);
  py::class_<GraphPlan>(module, "GraphPlan")
      .def(py::init<Index, Index, Index, Indices, Indices, Indices, Index, Index, Index, Index,
                    std::vector<LayerPlan>>(),
           "window"_a, "future_steps"_a, "channels"_a, "targets"_a, "known"_a, "past_only"_a,
           "outputs"_a, "parameter_count"_a, "fixed_count"_a, "state_size"_a, "layers"_a);
}

// A missing attribute raises AttributeError, and None leaves the field's default.
template <class Field>
void read_attribute(py::handle from, py::handle name, Field& field) {
  const py::object value = from.attr(name);
  if (!value.is_none()) field = value.cast<Field>();
}

// Sets a field from the Python attribute of the same name. Keywords would cost more for each call.
#define TSENGINE_READ(from, to, field) read_attribute(from, TSENGINE_NAME(#field), to.field)

void windows(const IsaKernels& self, int threads, Array series, Index step, Array inputs,
             Array targets) {
  self.run(&Kernels::windows, threads, inputs, {series, step, inputs, targets});
}

void gather_windows(const IsaKernels& self, int threads, Array series, Array offsets, Array index,
                    Array center, Array scale, Array inputs, Array targets) {
  self.run(&Kernels::gather_windows, threads, inputs,
           {{series, offsets}, index, center, scale, inputs, targets});
}

Index saved_size(const IsaKernels& self, int, const Models& models, Index series, bool stateful) {
  return self.in_type_of(models.weights).saved_size(models, series, stateful);
}

void forward(const IsaKernels& self, int threads, const Models& models, Array x, Array y,
             State initial, State final, Array saved) {
  prefer_huge_pages(saved);
  self.run(&Kernels::forward, threads, y, {models, {x, y, initial, final}, saved});
}

void backward(const IsaKernels& self, int threads, const Models& models, Array x, Array dy,
              State initial, State dfinal, Array dx, Array dweights, State dinitial, Array saved) {
  self.run(&Kernels::backward, threads, dx ? dx : dweights,
           {models, {x, {}, initial, {}}, {dx, dy, dinitial, dfinal}, dweights, saved});
}

void conv1d(const IsaKernels& self, int threads, const Models& models, Index stride, Index before,
            Array x, Array y) {
  self.run(&Kernels::conv1d, threads, y, {models, {stride, before, x, y}});
}

void conv1d_backward(const IsaKernels& self, int threads, const Models& models, Index stride,
                     Index before, Array x, Array dy, Array dx, Array dweights) {
  self.run(&Kernels::conv1d_backward, threads, dx,
           {models, {stride, before, x, dy}, {stride, before, dx, dy}, dweights});
}

// A rollout whose options have been read, for any history and weights of the shapes checked.
class Rollout {
 public:
  Rollout(const IsaKernels& kernels, const GraphPlan& plan, const GraphPlan* one_step,
          py::handle from, Array series_order)
      : kernels_(kernels), call_{{}, {plan, {}, {}, series_order}, one_step, {}, {}} {
    TSENGINE_READ(from, call_.models, model_index);
    TSENGINE_READ(from, call_.history, offsets);
    TSENGINE_READ(from, call_, origins);
    TSENGINE_READ(from, call_, future);
    TSENGINE_READ(from, call_, low);
    TSENGINE_READ(from, call_, high);
    TSENGINE_READ(from, call_, noise);
    TSENGINE_READ(from, call_, seeds);
    TSENGINE_READ(from, call_, quantiles);
    TSENGINE_READ(from, call_, steps);
    TSENGINE_READ(from, call_, paths);
    TSENGINE_READ(from, call_, carry);
    TSENGINE_READ(from, call_, ensemble);
    TSENGINE_READ(from, call_, argmax);
  }

  void run(int threads, const Array& history, const Array& weights, const Array& out) const {
    RolloutCall call = call_;
    call.history.values = history, call.models.weights = weights, call.out = out;
    kernels_.run(&Kernels::rollout, threads, out, call);
  }

 private:
  IsaKernels kernels_;
  RolloutCall call_;
};

TrainOptions train_options(py::handle from) {
  TrainOptions options;
  TSENGINE_READ(from, options, periods);
  TSENGINE_READ(from, options, steps);
  TSENGINE_READ(from, options, steps_per_period);
  TSENGINE_READ(from, options, batch_size);
  TSENGINE_READ(from, options, patience);
  TSENGINE_READ(from, options, loss);
  TSENGINE_READ(from, options, optimizer);
  TSENGINE_READ(from, options, schedule);
  TSENGINE_READ(from, options, delta);
  TSENGINE_READ(from, options, quantiles);
  TSENGINE_READ(from, options, lr);
  TSENGINE_READ(from, options, eps);
  TSENGINE_READ(from, options, momentum);
  TSENGINE_READ(from, options, weight_decay);
  TSENGINE_READ(from, options, clip);
  TSENGINE_READ(from, options, betas);
  const py::object shuffle = from.attr("shuffle");  // True, False or "once"
  options.shuffle = shuffle.ptr() != Py_False, options.reshuffle = shuffle.ptr() == Py_True;
  options.sum_losses = from.attr("reduction").cast<std::string>() == "sum";
  return options;
}

void train(const IsaKernels& self, int threads, const Models& models, py::handle from,
           py::handle result) {
  TrainCall call(models);
  call.options = train_options(from.attr("options"));
  TSENGINE_READ(from, call, inputs);
  TSENGINE_READ(from, call, targets);
  TSENGINE_READ(from, call, first_rows);
  TSENGINE_READ(from, call, counts_before);
  TSENGINE_READ(from, call, training_spans);
  TSENGINE_READ(from, call, validation_spans);
  TSENGINE_READ(from, call, seeds);
  TSENGINE_READ(result, call.result, weights);
  TSENGINE_READ(result, call.result, losses);
  TSENGINE_READ(result, call.result, validation_losses);
  TSENGINE_READ(result, call.result, status);
  self.run(&Kernels::train, threads, call.result.weights, call);
}

// It keeps the GIL, so only a thread that was inside torch already can draw meanwhile. If one has,
// it starts again.
void dropout_mask(const IsaKernels& self, py::handle generator, double keep, Array mask) {
  for (;;) {
    const py::object state = generator.attr("get_state")();
    const Array bytes = state.cast<Array>();
    if (bytes.size[0] < Index(sizeof(TorchGenerator))) return;  // Python's own check then fails
    const TorchGenerator before = *bytes.at<TorchGenerator>();
    self.in_type_of(mask).dropout_mask(*bytes.at<TorchGenerator>(), keep, mask);
    const py::object set_state = generator.attr("set_state"), now = generator.attr("get_state")();
    if (std::memcmp(now.cast<Array>().data, &before, sizeof before)) continue;
    set_state(state);
    return;
  }
}

// Binds a kernel that runs a graph, with the fields of Models as arguments of their own.
template <class Result, class... Arguments, class... Names>
void def_with_models(py::class_<IsaKernels>& kernels, const char* name,
                     Result (*kernel)(const IsaKernels&, int, const Models&, Arguments...),
                     Names... names) {
  const auto call = [kernel](const IsaKernels& self, int threads, const GraphPlan& plan,
                             Array weights, Array model_index, Array series_order,
                             Arguments... arguments) {
    return kernel(self, threads, {plan, weights, model_index, series_order}, arguments...);
  };
  kernels.def(name, call, "threads"_a, "plan"_a, "weights"_a, "model_index"_a, "series_order"_a,
              names...);
}

void bind_kernels(py::module_& module) {
  py::class_<IsaKernels> kernels(module, "IsaKernels");
  kernels.def(py::init(&kernels_named), "isa"_a);
  kernels.def("windows", windows, "threads"_a, "series"_a, "step"_a, "inputs"_a, "targets"_a);
  kernels.def("gather_windows", gather_windows, "threads"_a, "series"_a, "offsets"_a, "index"_a,
              "center"_a, "scale"_a, "inputs"_a, "targets"_a);
  kernels.def("dropout_mask", dropout_mask, "generator"_a, "keep"_a, "mask"_a);
  def_with_models(kernels, "saved_size", saved_size, "series"_a, "stateful"_a);
  def_with_models(kernels, "forward", forward, "x"_a, "y"_a, "initial"_a, "final"_a, "saved"_a);
  def_with_models(kernels, "backward", backward, "x"_a, "dy"_a, "initial"_a, "dfinal"_a, "dx"_a,
                  "dweights"_a, "dinitial"_a, "saved"_a);
  def_with_models(kernels, "conv1d", conv1d, "stride"_a, "before"_a, "x"_a, "y"_a);
  def_with_models(kernels, "conv1d_backward", conv1d_backward, "stride"_a, "before"_a, "x"_a,
                  "dy"_a, "dx"_a, "dweights"_a);
  def_with_models(kernels, "train", train, "call"_a, "result"_a);

  // It points into both plans, the call's tensors and the order, and so keeps them alive.
  py::class_<Rollout>(module, "Rollout")
      .def(py::init<const IsaKernels&, const GraphPlan&, const GraphPlan*, py::handle, Array>(),
           "kernels"_a, "plan"_a, "one_step"_a, "call"_a, "series_order"_a, py::keep_alive<1, 3>(),
           py::keep_alive<1, 4>(), py::keep_alive<1, 5>(), py::keep_alive<1, 6>())
      .def("run", &Rollout::run, "threads"_a, "history"_a, "weights"_a, "out"_a);
}

}

PYBIND11_MODULE(_kernels, module) {
  share_threads_with_torch();
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet* set : instruction_sets()) names.push_back(set->name);
    return names;
  });
  bind_plans(module);
  bind_kernels(module);
}
