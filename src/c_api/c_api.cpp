#include <algorithm>
#include <cstring>
#include <new>
#include <set>

#include "data/text.h"
#include "graph/builder.h"
#include "platform/mutex.h"
#include "pullback/derivatives.h"
#include "pullback/grad.h"
#include "pullback/load.h"
#include "pullback/ops/elementwise.h"
#include "pullback/pullback_c.h"
#include "pullback/train.h"
#include "runtime/feeds.h"
#include "runtime/runner.h"
#include "tensor/fail.h"

using namespace pullback;

struct pullback_graph {
  Graph graph;
  mutable platform::Mutex mutex = {};
  mutable std::set<std::string> names = {};  ///< Those that were given out.
};

struct pullback_session {
  struct Output {
    Array room;  ///< The caller's buffer, as a vector.
    std::optional<Dims> shape = {};
  };

  runtime::Runner runner;
  std::vector<runtime::Feed> inputs = {};
  std::vector<runtime::Feed> consumed = {};  ///< A run's copy of `inputs`, kept for its memory.
  ir::Values fetches = {};
  std::vector<Output> outputs = {};
  runtime::RunOptions options = {};
};

struct pullback_trainer {
  Graph graph;
  Trainer trainer;
  Feeds feeds = {};
};

namespace {

static_assert(static_cast<int>(DType::kFloat64) == PULLBACK_FLOAT64);

class Refusal : public Error {
 public:
  Refusal(pullback_status status, const std::string& message) : Error(message), status(status) {}
  pullback_status status;
};

// Not a string, since a failure to allocate is reported too.
thread_local char last_error[2048];

thread_local std::string last_notes;

void keep_notes(const std::vector<std::string>& notes) {
  last_notes.clear();
  for (const std::string& note : notes) last_notes += data::printable(note) + '\n';
}

pullback_status report(pullback_status status, const char* message) noexcept {
  try {
    // A message may quote a damaged file, and ends up in a terminal or a log.
    std::strncpy(last_error, data::printable(message).c_str(), sizeof(last_error) - 1);
  } catch (const std::bad_alloc&) {
    std::strncpy(last_error, "out of memory", sizeof(last_error) - 1);
  }
  return status;
}

pullback_status guarded(FunctionRef<void()> work) noexcept {
  try {
    work();
    return PULLBACK_OK;
  } catch (const Refusal& refusal) {
    return report(refusal.status, refusal.what());
  } catch (const std::bad_alloc&) {
    return report(PULLBACK_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(is_out_of_memory(error) ? PULLBACK_OUT_OF_MEMORY : PULLBACK_ERROR, error.what());
  } catch (...) {
    return report(PULLBACK_ERROR, "an unknown exception");
  }
}

void require(bool condition, std::string_view argument, std::string_view cause) {
  if (condition) return;
  throw Refusal(PULLBACK_INVALID_ARGUMENT, fmt::format("the argument `{}` {}", argument, cause));
}

template <class T>
T* given(T* pointer, std::string_view argument) {
  require(pointer != nullptr, argument, "is NULL");
  return pointer;
}

DType dtype_from(int dtype) {
  require(dtype >= PULLBACK_BOOL && dtype <= PULLBACK_FLOAT64, "dtype", "is not a pullback_dtype");
  return static_cast<DType>(dtype);
}

/// The caller's memory, as `const void` or `void`.
template <class Memory>
Tensor view_of(Memory* data, pullback_dtype code, int rank, const int64_t* lengths) {
  const DType dtype = dtype_from(code);
  require(rank >= 0, "rank", "is negative");
  require(rank == 0 || lengths != nullptr, "shape", "is NULL");
  const Shape shape(lengths, lengths + rank);
  require(std::ranges::all_of(shape, [](int64_t length) { return length >= 0; }), "shape",
          "has a negative length");
  require(data != nullptr || product(shape) == 0, "data", "is NULL");
  require(reinterpret_cast<std::uintptr_t>(data) % item_size(dtype) == 0, "data", "is misaligned");
  return Tensor::view(data, dtype, shape);
}

void give_shape(const std::optional<Dims>& known, int* rank, int64_t* shape, int capacity) {
  if (rank != nullptr) *rank = known ? static_cast<int>(known->size()) : -1;
  if (shape == nullptr || !known) return;
  if (std::ssize(*known) > capacity) {
    throw Refusal(PULLBACK_BUFFER_TOO_SMALL, fmt::format("the shape {} does not fit in {} lengths",
                                                         to_string(*known), capacity));
  }
  std::ranges::copy(*known, shape);
}

Tensors values_in(const pullback_graph* handle, int role) {
  const Graph& graph = given(handle, "graph")->graph;
  require(role >= PULLBACK_INPUTS && role <= PULLBACK_PARAMETERS, "role", "is not a pullback_role");
  if (role == PULLBACK_PARAMETERS) return graph.parameters();
  return role == PULLBACK_INPUTS ? graph.inputs() : graph.outputs();
}

using Derive = FunctionRef<Tensor(Graph&, const Tensor& of, const Tensor& wrt)>;

pullback_status add_derivative(pullback_graph* handle, const char* of, const char* wrt,
                               const char* name, Derive derive) {
  return guarded([&] {
    Graph& graph = given(handle, "graph")->graph;
    require(*given(name, "name") != '\0', "name", "is empty");
    if (graph.contains(name)) fail("the graph already has a value called \"{}\"", name);
    graph.set_name(derive(graph, graph[given(of, "of")], graph[given(wrt, "wrt")]), name);
  });
}

optim::Optimizer optimizer_named(std::string_view name, double rate) {
  if (name == "sgd") return optim::SGD(rate);
  if (name == "adam") return optim::Adam(rate);
  if (name == "adamw") return optim::AdamW(rate);
  if (name == "rmsprop") return optim::RMSprop(rate);
  fail("there is no optimizer \"{}\"; there are sgd, adam, adamw and rmsprop", name);
}

/// Fails unless each result fits its buffer, and notes all of their shapes.
void check_results(pullback_session& session, std::span<Datum> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const auto* array = std::get_if<Array>(&results[i]);
    if (array == nullptr) fail("an output is {}, not an array", to_string(ir::type_of(results[i])));
    session.outputs[i].shape = array->shape;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Array& array = std::get<Array>(results[i]);
    const int64_t capacity = session.outputs[i].room.size();
    if (array.size() <= capacity) continue;
    throw Refusal(PULLBACK_BUFFER_TOO_SMALL,
                  fmt::format("\"{}\" is {}, but its buffer has room for {} elements",
                              session.runner.module().name_of(session.fetches[i]), describe(array),
                              capacity));
  }
}

void deliver(pullback_session& session, std::span<Datum> results) {
  check_results(session, results);
  runtime::deliver(results, [&](size_t i) {
    const Array& result = std::get<Array>(results[i]);
    return session.outputs[i].room.narrowed(0, 0, result.size()).reshaped(result.shape);
  });
}

}  // namespace

const char* pullback_last_error() { return last_error; }
const char* pullback_version() { return PULLBACK_VERSION; }

pullback_status pullback_graph_load(const char* path, pullback_graph** graph) {
  return guarded([&] {
    given(graph, "graph");
    *graph = new pullback_graph{load(given(path, "path"))};
  });
}

pullback_status pullback_graph_load_memory(const void* bytes, size_t size, pullback_graph** graph) {
  return guarded([&] {
    given(graph, "graph");
    *graph =
        new pullback_graph{load_bytes({static_cast<const char*>(given(bytes, "bytes")), size})};
  });
}

pullback_status pullback_graph_astype(const pullback_graph* graph, pullback_dtype dtype,
                                      pullback_graph** copy) {
  return guarded([&] {
    given(copy, "copy");
    *copy = new pullback_graph{given(graph, "graph")->graph.astype(dtype_from(dtype))};
  });
}

pullback_status pullback_graph_save(const pullback_graph* graph, const char* path) {
  return guarded([&] { keep_notes(given(graph, "graph")->graph.save(given(path, "path"))); });
}

pullback_status pullback_graph_export_onnx(const pullback_graph* graph, const char* path,
                                           const char* const* names, int count) {
  return guarded([&] {
    const Graph& whole = given(graph, "graph")->graph;
    require(count >= 0, "count", "is negative");
    ExportOptions options;
    for (int i = 0; i < count; ++i) {
      const char* name = given(given(names, "names")[i], "names");
      options.outputs.emplace_back(name, whole[name]);
    }
    keep_notes(whole.export_onnx(given(path, "path"), options));
  });
}

const char* pullback_last_notes() { return last_notes.c_str(); }

void pullback_graph_free(pullback_graph* graph) { delete graph; }

pullback_status pullback_graph_count(const pullback_graph* graph, pullback_role role, int* count) {
  return guarded([&] { *given(count, "count") = static_cast<int>(values_in(graph, role).size()); });
}

pullback_status pullback_graph_name(const pullback_graph* graph, pullback_role role, int index,
                                    const char** name) {
  return guarded([&] {
    const Tensors values = values_in(graph, role);
    require(index >= 0 && index < std::ssize(values), "index", "is out of range");
    const std::lock_guard lock(graph->mutex);
    *given(name, "name") = graph->names.insert(values[index].name()).first->c_str();
  });
}

pullback_status pullback_graph_type(const pullback_graph* graph, const char* name,
                                    pullback_dtype* dtype, int* rank, int64_t* shape,
                                    int capacity) {
  return guarded([&] {
    const ir::Type type = ir::type_of(given(graph, "graph")->graph[given(name, "name")]);
    give_shape(type.shape, rank, shape, capacity);
    if (dtype == nullptr) return;
    const bool is_plain = type.kind == Kind::kArray && type.dtype <= DType::kFloat64;
    *dtype = is_plain ? static_cast<pullback_dtype>(type.dtype) : PULLBACK_OTHER_DTYPE;
  });
}

pullback_status pullback_graph_add_gradient(pullback_graph* graph, const char* of, const char* wrt,
                                            const char* cotangent, const char* name) {
  return add_derivative(graph, of, wrt, name, [&](Graph& whole, const Tensor& y, const Tensor& x) {
    if (cotangent == nullptr) return grad(y, {x})[0];
    if (whole.contains(cotangent)) return grad(y, {x}, {whole[cotangent]})[0];
    grad(y, {x});  // If there is no gradient, the graph must not be left with a new input.
    const std::optional<Shape> shape = y.has_rank() ? std::optional(y.shape()) : std::nullopt;
    return grad(y, {x}, {whole.placeholder(cotangent, y.dtype(), shape)})[0];
  });
}

pullback_status pullback_graph_add_jacobian(pullback_graph* graph, const char* of, const char* wrt,
                                            int batched, const char* name) {
  return add_derivative(graph, of, wrt, name, [&](Graph&, const Tensor& y, const Tensor& x) {
    return jacobian(y, x, {.batched = batched != 0});
  });
}

pullback_status pullback_graph_add_hessian(pullback_graph* graph, const char* of, const char* wrt,
                                           const char* name) {
  return add_derivative(graph, of, wrt, name,
                        [](Graph&, const Tensor& y, const Tensor& x) { return hessian(y, x); });
}

pullback_status pullback_session_create(const pullback_graph* graph, int threads,
                                        pullback_session** session) {
  return guarded([&] {
    given(session, "session");
    require(threads >= 0, "threads", "is negative");
    *session =
        new pullback_session{{ir::module_of(given(graph, "graph")->graph), {.threads = threads}}};
  });
}

pullback_status pullback_session_bind_input(pullback_session* session, const char* name,
                                            pullback_dtype dtype, int rank, const int64_t* shape,
                                            const void* data) {
  return guarded([&] {
    const ir::Value* value = given(session, "session")->runner.module().at(given(name, "name"));
    const Array array = ir::array_of(view_of(data, dtype, rank, shape));
    const auto bound = std::ranges::find(session->inputs, value, &runtime::Feed::value);
    (bound != session->inputs.end() ? *bound : session->inputs.emplace_back()) = {value, array};
  });
}

pullback_status pullback_session_bind_output(pullback_session* session, const char* name,
                                             pullback_dtype dtype, int64_t capacity, void* data) {
  return guarded([&] {
    const ir::Value* value = given(session, "session")->runner.module().at(given(name, "name"));
    require(capacity >= 0, "capacity", "is negative");
    const Array room = ir::array_of(view_of(data, dtype, 1, &capacity));
    const ir::Type& type = value->type;
    if (type.kind != Kind::kArray ||
        (type.dtype != room.dtype && !(is_float(type.dtype) && is_float(room.dtype)))) {
      fail("cannot write \"{}\", which is {}, as {}", name, to_string(type),
           dtype_name(room.dtype));
    }
    const size_t i = std::ranges::find(session->fetches, value) - session->fetches.begin();
    if (i == session->fetches.size()) {
      session->outputs.resize(i + 1);
      session->fetches.push_back(value);
    }
    session->outputs[i].room = room;
  });
}

pullback_status pullback_session_set_seed(pullback_session* session, uint64_t seed) {
  return guarded([&] { given(session, "session")->options.seed = seed; });
}

pullback_status pullback_session_run(pullback_session* session) {
  return guarded([&] {
    if (given(session, "session")->fetches.empty()) fail("no output is bound");
    session->consumed = session->inputs;
    session->runner.run_in_place(
        session->consumed, session->fetches, false,
        [&](std::span<Datum> results) { deliver(*session, results); }, session->options);
  });
}

pullback_status pullback_session_output_shape(const pullback_session* session, const char* name,
                                              int* rank, int64_t* shape, int capacity) {
  return guarded([&] {
    const ir::Value* value = given(session, "session")->runner.module().at(given(name, "name"));
    const size_t i = std::ranges::find(session->fetches, value) - session->fetches.begin();
    if (i == session->fetches.size() || !session->outputs[i].shape) {
      fail("no run has computed \"{}\"", name);
    }
    give_shape(session->outputs[i].shape, rank, shape, capacity);
  });
}

void pullback_session_free(pullback_session* session) { delete session; }

pullback_status pullback_trainer_create(pullback_graph* graph, const char* loss,
                                        const char* optimizer, double rate, int threads,
                                        pullback_trainer** trainer) {
  return guarded([&] {
    given(trainer, "trainer");
    require(threads >= 0, "threads", "is negative");
    const Graph& whole = given(graph, "graph")->graph;
    const optim::Optimizer rule = optimizer_named(given(optimizer, "optimizer"), rate);
    *trainer = new pullback_trainer{
        whole, Trainer(whole, given(loss, "loss"), rule, {.threads = threads})};
  });
}

pullback_status pullback_trainer_bind_input(pullback_trainer* trainer, const char* name,
                                            pullback_dtype dtype, int rank, const int64_t* shape,
                                            const void* data) {
  return guarded([&] {
    const Tensor value = given(trainer, "trainer")->graph[given(name, "name")];
    const Tensor array = view_of(data, dtype, rank, shape);
    std::erase_if(trainer->feeds, [&](const auto& feed) {
      return ir::value_of(std::get<Tensor>(feed.first)) == ir::value_of(value);
    });
    trainer->feeds.emplace_back(value, array);
  });
}

pullback_status pullback_trainer_step(pullback_trainer* trainer, pullback_dtype dtype, int rank,
                                      const int64_t* shape, const void* labels, double* loss) {
  return guarded([&] {
    given(trainer, "trainer");
    const double mean = trainer->trainer.step(trainer->feeds, view_of(labels, dtype, rank, shape));
    if (loss != nullptr) *loss = mean;
  });
}

void pullback_trainer_free(pullback_trainer* trainer) { delete trainer; }
