// `Session.run` is timed on models that take a microsecond, so it goes straight to the runner.
#include "pullback/session.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "device_array.h"
#include "feeds.h"
#include "gil.h"
#include "graph/access.h"
#include "pullback/check.h"
#include "pullback/frontend.h"
#include "pullback/graph.h"
#include "pullback/limits.h"
#include "runtime/feeds.h"
#include "tensor/device.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

/// A tuple, which keeps its tensors alive even if another thread empties the caller's list.
nb::object frozen_fetches(nb::handle fetches) {
  if (PyList_Check(fetches.ptr())) return nb::tuple(fetches);
  if (!fetches.is_none() && !PyTuple_Check(fetches.ptr())) {
    wrong_type("a list of names or tensors to fetch", fetches);
  }
  return nb::borrow(fetches);
}

ir::Values fetched_values(ir::Module& module, nb::handle fetches) {
  if (fetches.is_none()) return module.outputs();
  ir::Values values;
  values.reserve(static_cast<size_t>(PySequence_Fast_GET_SIZE(fetches.ptr())));
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(fetches.ptr()); ++i) {
    values.push_back(value_for(module, PySequence_Fast_GET_ITEM(fetches.ptr(), i)));
  }
  return values;
}

const Array* array_on_device(const Datum& datum) {
  const auto* array = std::get_if<Array>(&datum);
  return array != nullptr && array->device() != nullptr ? array : nullptr;
}

nb::object run(const Session& session, nb::handle feeds, nb::handle fetches,
               std::optional<std::uint64_t> seed, std::optional<bool> on_device) {
  runtime::Runner& runner = ir::runner_of(session);
  BorrowedFeeds given(runner.module(), feeds, BorrowedFeeds::kAnyDevice);
  const nb::object keys = frozen_fetches(fetches);
  const ir::Values wanted = fetched_values(runner.module(), keys);
  runtime::RunOptions options = interruptible();
  options.seed = seed;
  options.keeps_on_device = on_device.value_or(given.has_device_arrays());
  const std::vector<Datum> results = without_gil([&] {
    std::vector<Datum> found = runner.run(given.feeds, wanted, options);
    const auto kept = std::ranges::find_if(found, array_on_device);
    if (kept != found.end()) array_on_device(*kept)->device()->wait();
    return found;
  });
  nb::object list = nb::steal(PyList_New(static_cast<Py_ssize_t>(results.size())));
  if (!list.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < results.size(); ++i) {
    const Array* kept = array_on_device(results[i]);
    nb::object result = kept != nullptr ? nb::cast(DeviceArray{*kept}) : to_python(results[i]);
    PyList_SET_ITEM(list.ptr(), static_cast<Py_ssize_t>(i), result.release().ptr());
  }
  return list;
}

nb::list profile_run(const Session& session, nb::handle feeds, nb::handle fetches) {
  ir::Module& module = ir::runner_of(session).module();
  const BorrowedFeeds borrowed(module, feeds, BorrowedFeeds::kAnyDevice);
  const Feeds given = borrowed.wrapped();
  const Tensors values = ir::wrap(fetched_values(module, frozen_fetches(fetches)));
  const std::vector<StepProfile> steps = without_gil([&] {
    return profile(session, given, {values.begin(), values.end()});
  });
  return to_dicts(steps);
}

void check(const Tensor& of, const Tensors& wrt, nb::handle feeds, const CheckOptions& options) {
  if (of.has_data()) fail("a gradient is taken of a value of a graph, not of data");
  const BorrowedFeeds given(*ir::module_of(of), feeds);
  const Feeds values = given.wrapped();
  const nb::gil_scoped_release unlocked;
  check_gradients(of, wrt, values, options);
}

void bind_limits(nb::module_& module) {
  nb::class_<Limits>(module, "Limits", "How much a file may ask of the process; see `limits`.")
      .def_rw("nesting", &Limits::nesting, "Loops and branches within each other.")
      .def_rw("rank", &Limits::rank, "The axes of a value.")
      .def_rw("nodes", &Limits::nodes, "The nodes of a graph, with its gradients expanded.")
      .def_rw("memory", &Limits::memory, "The bytes of any array, and of what a session holds.")
      .def_rw("unpacked", &Limits::unpacked, "The bytes that a compressed array may unpack to.")
      .def("__repr__", [](const Limits& self) {
        return fmt::format("Limits(nesting={}, rank={}, nodes={}, memory={}, unpacked={})",
                           self.nesting, self.rank, self.nodes, self.memory, self.unpacked);
      });
  module.def("limits", limits, "A copy of the limits of this process.");
  module.def("set_limits", set_limits, "limits"_a, "Changes the limits, for all threads.");
}

}  // namespace

const ir::Value* value_for(ir::Module& module, nb::handle key) {
  if (PyUnicode_Check(key.ptr())) {
    Py_ssize_t size = 0;
    const char* name = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
    if (name == nullptr) throw nb::python_error();
    return module.at({name, static_cast<size_t>(size)});
  }
  const Tensor* tensor = tensor_in(key);
  if (tensor == nullptr) wrong_type("a name or a tensor", key);
  return runtime::value_in(module, *tensor);
}

BorrowedFeeds::BorrowedFeeds(ir::Module& module, nb::handle dict, Places places) : places_(places) {
  if (dict.is_none()) return;
  nb::dict entries = PyDict_Check(dict.ptr()) ? nb::borrow<nb::dict>(dict) : nb::dict();
  if (!entries.is(dict)) {
    if (!nb::hasattr(dict, "keys")) wrong_type("a dict from names to arrays", dict);
    entries.update(dict);
  }
  feeds.reserve(entries.size());
  kept_.reserve(entries.size());
  for (const auto& entry : entries) {
    const ir::Value* value = value_for(module, entry.first);
    if (value->node->overlay != nullptr) kept_.push_back(nb::borrow(entry.first));
    try {
      feeds.push_back({value, borrow(entry.second, value->type)});
    } catch (const Error& error) {
      fail("the feed for \"{}\": {}", module.name_of(value), error.what());
    }
  }
}

Feeds BorrowedFeeds::wrapped() const {
  Feeds all;
  for (const runtime::Feed& feed : feeds)
    all.emplace_back(ir::wrap(feed.value), ir::wrap(feed.datum));
  return all;
}

void BorrowedFeeds::wait_for_devices() const {
  for (const Array& array : on_device_) array.device()->wait();
}

Datum BorrowedFeeds::borrow(nb::handle object, const ir::Type& type) {
  if (object.is_none()) return {};
  if (type.kind == Kind::kList && PyDict_Check(object.ptr())) {
    const auto entries = nb::borrow<nb::dict>(object);
    List map = std::get<List>(borrow(entries.values(), type));
    map.edit().keys = borrow_one(entries.keys(), DType::kInt64);
    return map;
  }
  if (type.kind != Kind::kList || !is_sequence(object)) return borrow_one(object, type.dtype);
  ListData list{.dtype = type.dtype};
  for (const nb::handle element : object) {
    if (element.is_none()) {
      list.elements.emplace_back();
      continue;
    }
    const Array array = to_host(borrow_one(element, type.dtype));
    if (list.dtype != array.dtype) {
      const auto defined = [](const Array& earlier) { return earlier.defined(); };
      if (std::ranges::any_of(list.elements, defined)) {
        fail("a list cannot hold both {} and {}", dtype_name(list.dtype), dtype_name(array.dtype));
      }
      list.dtype = array.dtype;
    }
    list.elements.push_back(array);
  }
  return List(std::move(list));
}

Array BorrowedFeeds::borrow_one(nb::handle object, DType dtype) {
  const bool typed = is_array(object);
  if (const Tensor* tensor = typed ? nullptr : tensor_in(object)) return ir::array_of(*tensor);
  if (!typed && places_ == kAnyDevice) {
    if (Array array = borrow_from_device(object); array.defined())
      return on_device_.emplace_back(std::move(array));
  }
  Array array = borrow_feed(kept_.emplace_back(as_array(object)));
  if (!typed && is_integer(array.dtype) && is_float(dtype) && !nb::hasattr(object, "dtype")) {
    return clone(array, dtype);
  }
  return array;
}

nb::list to_dicts(const std::vector<StepProfile>& steps) {
  nb::list list;
  for (const StepProfile& step : steps) {
    list.append(nb::module_::import_("builtins")
                    .attr("dict")("op"_a = step.op, "origin"_a = printable(step.origin),
                                  "types"_a = step.types, "calls"_a = step.calls,
                                  "seconds"_a = step.seconds, "flops"_a = step.flops,
                                  "bytes"_a = step.bytes, "device"_a = step.device,
                                  "uploaded"_a = step.uploaded, "downloaded"_a = step.downloaded));
  }
  return list;
}

const runtime::RunOptions& interruptible() {
  static const std::function<void()> kPoll = [] {
    const HoldGil held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  static const runtime::RunOptions kOptions{.poll = &kPoll};
  return kOptions;
}

void bind_session(nb::module_& module) {
  bind_limits(module);
  bind_device_array(module);
  nb::class_<Session>(module, "Session",
                      "Runs a graph, keeping a plan for each combination of fetches and feed "
                      "shapes.\nAny number of threads may call `run` at once.")
      .def("__repr__",
           [](const Session& session) {
             return nb::str("<Session of {!r}>")
                 .format(ir::wrap(ir::runner_of(session).module().shared_from_this()));
           })
      .def(
          "__init__",
          [](Session* self, const Graph& graph, std::optional<int> threads,
             std::optional<std::uint64_t> seed, bool optimize, std::optional<double> time_limit,
             std::optional<std::int64_t> memory_limit, const std::string& device,
             const std::string& precision) {
            new (self) Session(graph, {.threads = threads.value_or(0),
                                       .seed = seed,
                                       .optimize = optimize,
                                       .time_limit = time_limit.value_or(0),
                                       .memory_limit = memory_limit.value_or(0),
                                       .device = device,
                                       .precision = precision});
          },
          "graph"_a, nb::kw_only(), "threads"_a = nb::none(), "seed"_a = nb::none(),
          "optimize"_a = true, "time_limit"_a = nb::none(), "memory_limit"_a = nb::none(),
          "device"_a = SessionOptions().device, "precision"_a = SessionOptions().precision,
          "`threads` defaults to the cores that the process may use. `seed` makes random ops\n"
          "repeatable. `optimize=False` runs each op as written. A run that lasts longer than\n"
          "`time_limit` seconds raises `Interrupted`, and one for which the session would hold\n"
          "more than `memory_limit` bytes raises `Error`. `device` is where the graph runs.\n"
          "`precision='bfloat16'` lets products round their operands, where that is faster.")
      .def("profile", profile_run, "feeds"_a = nb::none(), "fetches"_a = nb::none(),
           nb::sig("def profile(self, feeds: Feeds | None = None, fetches: "
                   "collections.abc.Sequence[str | Tensor] | None = None) -> "
                   "list[dict[str, typing.Any]]"),
           "Times one run after a warm-up, and gives a dict for each step, slowest first: its\n"
           "op, origin, types, calls, seconds, flops, bytes and device, and the bytes that it\n"
           "uploaded to a GPU and downloaded from one.")
      .def("run", run, "feeds"_a = nb::none(), "fetches"_a = nb::none(), nb::kw_only(),
           "seed"_a = nb::none(), "on_device"_a = nb::none(),
           nb::sig("def run(self, feeds: Feeds | None = None, fetches: "
                   "collections.abc.Sequence[str | Tensor] | None = None, *, seed: int | None = "
                   "None, on_device: bool | None = None) -> list[typing.Any]"),
           "Computes `fetches`, by default the graph's outputs, as arrays, lists or `None`.\n\n"
           "`feeds` maps names or tensors to arrays. Any value may be fed, and a feed that is not\n"
           "needed is ignored. Runs with the same `seed` draw the same random numbers, whatever "
           "they\n"
           "fetch; without one, each run draws anew. On a GPU, the results are `DeviceArray`s if\n"
           "`on_device` is true, as it is by default when a feed lies on a GPU.");
  module.def(
      "check_gradients",
      [](const Tensor& of, Argument<Tensors> wrt, nb::handle feeds, int order, double tolerance,
         int probes, std::uint64_t seed, bool optimize) {
        check(of, wrt, feeds, {order, tolerance, probes, seed, optimize});
      },
      "of"_a, "wrt"_a, "feeds"_a = nb::none(), nb::kw_only(), "order"_a = 1,
      "tolerance"_a = CheckOptions().tolerance, "probes"_a = CheckOptions().probes, "seed"_a = 0,
      "optimize"_a = true,
      "Compares `grad(of, wrt)` with central differences, on a float64 copy of the graph, and "
      "raises\n"
      "an `Error` that says where they disagree.\n\n"
      "`order=2` also checks the gradient's own gradient. `tolerance` is a share of the "
      "derivative's\n"
      "size. A value with more than `probes` elements is checked along that many random "
      "directions.");
}

}  // namespace pullback::python
