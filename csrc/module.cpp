// The Python module. It reads tensors through their Python methods, so it needs no torch headers
// and one build serves every version of torch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <sys/mman.h>

#include "isa/isa.h"

namespace py = pybind11;
using namespace tsengine;

template <>
struct py::detail::type_caster<Array> {
  PYBIND11_TYPE_CASTER(Array, const_name("Tensor | None"));

  bool load(handle tensor, bool) {
    if (tensor.is_none()) return true;
    // Interned once and never freed, as they may outlive the interpreter.
    static const handle data_ptr = PyUnicode_InternFromString("data_ptr");
    static const handle itemsize = PyUnicode_InternFromString("itemsize");
    static const handle nbytes = PyUnicode_InternFromString("nbytes");
    static const handle shape = PyUnicode_InternFromString("shape");
    static const handle storage_offset = PyUnicode_InternFromString("storage_offset");
    static const handle stride = PyUnicode_InternFromString("stride");
    static const handle untyped_storage = PyUnicode_InternFromString("untyped_storage");
    const auto address = call(tensor, data_ptr).cast<std::uintptr_t>();
    value.data = reinterpret_cast<void*>(address);
    value.item_size = tensor.attr(itemsize).cast<Index>();
    const Index stored =
        call(call(tensor, untyped_storage), nbytes).cast<Index>() / value.item_size;

    const tuple sizes = tensor.attr(shape), strides = call(tensor, stride);
    double last = call(tensor, storage_offset).cast<Index>();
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

void tsengine::report_progress(double share) {
  const py::gil_scoped_acquire gil;
  py::module_::import("tsengine.progress").attr("report")(share);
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

struct BoundKernels {
  const InstructionSet& set;

  // Runs a kernel, without the GIL, in the type of its `result`.
  template <class Call>
  void run(void (*Kernels::*kernel)(int, const Call&), int threads, const Array& result,
           const Call& call) const {
    const py::gil_scoped_release released;
    prefer_huge_pages(result);
    ((result.item_size == sizeof(float) ? set.float32 : set.float64).*kernel)(threads, call);
  }
};

BoundKernels kernels_named(const std::string& name) {
  for (const InstructionSet* set : instruction_sets()) {
    if (name == set->name) return {*set};
  }
  throw py::value_error("this machine cannot run the instruction set " + name);
}

void bind_plans(py::module_& module) {
  using Blocks = std::map<std::string, std::array<Index, 3>>;
  py::class_<LayerPlan>(module, "LayerPlan")
      .def(py::init([](std::string kind, std::string activation,
                       std::map<std::string, double> options, const Blocks& blocks) {
        LayerPlan plan{kind, activation, options, {}};
        for (const auto& [name, b] : blocks) plan.parameters[name] = {b[0], b[1], b[2]};
        return plan;
      }));
  py::class_<ChainPlan>(module, "ChainPlan")
      .def(py::init<Index, Index, std::vector<Index>, Index, Index, Index,
                    std::vector<LayerPlan>>());
  py::class_<Recipe>(module, "Recipe")
      .def(py::init<Index, Index, Index, Index, Index, bool, bool, bool, std::string, std::string,
                    std::string, double, double, double, double, double, double, double,
                    std::array<double, 2>>());
}

// The arguments come in the order of their fields in calls.h.
void bind_kernels(py::module_& module) {
  using Self = const BoundKernels&;
  py::class_<BoundKernels>(module, "Kernels")
      .def(py::init(&kernels_named))
      .def("windows",
           [](Self self, int threads, Array series, Index step, Array inputs, Array targets) {
             self.run(&Kernels::windows, threads, inputs, {series, step, inputs, targets});
           })
      .def("gather_windows",
           [](Self self, int threads, Array series, Array offsets, Array index, Array center,
              Array scale, Array inputs, Array targets) {
             self.run(&Kernels::gather_windows, threads, inputs,
                      {{series, offsets}, index, center, scale, inputs, targets});
           })
      .def("forward",
           [](Self self, int threads, const ChainPlan& plan, Array weights, Array index,
              Array order, Array x, Array y, State initial, State final) {
             self.run(&Kernels::forward, threads, y,
                      {{plan, weights, index, order}, {x, y, initial, final}});
           })
      .def("backward",
           [](Self self, int threads, const ChainPlan& plan, Array weights, Array index,
              Array order, Array x, Array dy, State initial, State dfinal, Array dx, Array dweights,
              State dinitial) {
             self.run(&Kernels::backward, threads, dx,
                      {{plan, weights, index, order},
                       {x, {}, initial, {}},
                       {dx, dy, dinitial, dfinal},
                       dweights});
           })
      .def("slide",
           [](Self self, int threads, const ChainPlan& plan, Array weights, Array index,
              Array order, Index stride, Index before, Array x, Array y) {
             self.run(&Kernels::slide, threads, y,
                      {{plan, weights, index, order}, {stride, before, x, y}});
           })
      .def(
          "slide_backward",
          [](Self self, int threads, const ChainPlan& plan, Array weights, Array index, Array order,
             Index stride, Index before, Array x, Array dy, Array dx, Array dweights) {
            self.run(&Kernels::slide_backward, threads, dx,
                     {{plan, weights, index, order},
                      {stride, before, x, dy},
                      {stride, before, dx, dy},
                      dweights});
          })
      .def(
          "rollout",
          [](Self self, int threads, const ChainPlan& plan, Array weights, Array index, Array order,
             Array history, Array offsets, Array origins, Array future, std::vector<Index> known,
             Array low, Array high, Array noise, Array seeds, std::vector<double> quantiles,
             Index steps, Index paths, bool carry, bool ensemble, bool argmax, Array out) {
            const Models models{plan, weights, index, order};
            const Panel panel{history, offsets};
            self.run(&Kernels::rollout, threads, out,
                     {models, panel, origins, future, known, low, high, noise, seeds, quantiles,
                      steps, paths, carry, ensemble, argmax, out});
          })
      .def("train", [](Self self, int threads, const ChainPlan& plan, Array weights, Array index,
                       Array order, const Recipe& recipe, Index fixed, std::vector<Index> held,
                       Array inputs, Array targets, Array first_rows, Array counts_before,
                       Array training_spans, Array validation_spans, Array seeds, Array trained,
                       Array losses, Array validation_losses, Array status) {
        const Models models{plan, weights, index, order};
        self.run(
            &Kernels::train, threads, trained,
            {models, recipe, fixed, held, inputs, targets, first_rows, counts_before,
             training_spans, validation_spans, seeds, trained, losses, validation_losses, status});
      });
}

}

PYBIND11_MODULE(_kernels, module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet* set : instruction_sets()) names.push_back(set->name);
    return names;
  });
  bind_plans(module);
  bind_kernels(module);
}
