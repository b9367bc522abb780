#include <algorithm>

#include "analysis/parameters.h"
#include "analysis/queries.h"
#include "analysis/real_values.h"
#include "data/text.h"
#include "dataset/examples.h"
#include "dataset/micro_batches.h"
#include "formats/save.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "pullback/check.h"
#include "pullback/compose.h"
#include "pullback/derivatives.h"
#include "pullback/grad.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"
#include "tasks/guard.h"
#include "tasks/inputs.h"
#include "tasks/options.h"
#include "tasks/results.h"
#include "tasks/text.h"
#include "tensor/fail.h"
#include "transform/quantized/weights.h"

namespace pullback {
namespace tasks {
namespace {

/// The inputs that a gradient is by, unless the options name others.
ir::Values usual_wrt(const Graph& graph, const DifferentiateOptions& options, const ir::Value* of) {
  ir::Values inputs = analysis::needed_inputs(*ir::module_of(graph), {of});
  std::erase_if(inputs, [&](const ir::Value* input) {
    return !(options.straight_through ? analysis::real_value(input) : input)->type.differentiable();
  });
  return inputs;
}

NamedValues choose_wrt(const Graph& graph, const DifferentiateOptions& options,
                       const ir::Value* of) {
  ir::Module& module = *ir::module_of(graph);
  NamedValues wrt = named_values(graph, options.wrt,
                                 options.parameters ? ir::Values() : usual_wrt(graph, options, of));
  for (auto& entry : wrt) entry.second = analysis::real_value(entry.second);
  if (options.parameters || wrt.empty()) {
    for (const auto& entry : named_values(graph, {}, analysis::parameters_of(module, {of}))) {
      if (std::ranges::count(wrt, entry) == 0) wrt.push_back(entry);
    }
  }
  if (wrt.empty()) {
    fail("{}: {} reads no float input and no weight; choose a value with {}", module.label,
         describe(of), option("wrt"));
  }
  return wrt;
}

void explain_zeros(const ir::Value* of, const ir::Values& wrt, const Monitor& monitor) {
  const std::vector<const ir::Node*> cuts = analysis::cutting_nodes({of}, wrt);
  for (size_t i = 0; i < wrt.size(); ++i) {
    if (cuts[i] != nullptr && wrt[i]->type.differentiable()) {
      const std::string message = fmt::format("no gradient of {} reaches {}: it is cut by {}",
                                              describe(of), describe(wrt[i]), describe(*cuts[i]));
      if (!of->type.differentiable())
        fail("{}; choose an earlier value with {}", message, option("of"));
      note(monitor, message);
    } else if (!analysis::depends_on(of, {wrt[i]})) {
      note(monitor, fmt::format("{} does not depend on {}", describe(of), describe(wrt[i])));
    }
  }
}

/// A micro-batch's cotangent, which is zero for its padding.
Array cotangent_for(const dataset::MicroBatches& micro_batches, int64_t index, const ir::Value* of,
                    const analysis::BatchAxes& axes, const Array& given) {
  if (micro_batches.whole()) return given;
  const std::optional<Dims>& shape = of->type.shape;
  const size_t axis = axes.of(of).value_or(0);
  const bool by_row = shape && given.rank() == shape->size() && given.rank() > 0 &&
                      given.shape[axis] == micro_batches.rows();
  Array part = by_row ? micro_batches.part(given, index, axis) : given;
  const int64_t rows = micro_batches.rows_in(index);
  if (rows == micro_batches.length()) return part;
  if (!shape || shape->empty() || given.rank() > shape->size()) {
    fail("the model takes {} examples at a time, and {} does not keep them apart",
         micro_batches.length(), describe(of));
  }
  part = part.reshaped(join(Dims(shape->size() - part.rank(), 1), part.shape));
  Dims whole = part.shape;
  whole[axis] = micro_batches.length();
  Array padded = Array::zeros(part.dtype, whole);
  copy(part, padded.narrowed(axis, 0, rows));
  return padded;
}

/// `of` as a function of `x`, with the examples first in both.
std::pair<Tensor, Tensor> with_examples_first(Tensor of, Tensor x,
                                              const analysis::BatchAxes& axes) {
  if (!axes.answer().value) {
    fail("{} is one example, because {}; leave out {}", describe(axes.main_input()),
         axes.answer().source, option("per_example"));
  }
  const auto in_result = static_cast<int64_t>(axes.of(ir::value_of(of)).value_or(0));
  if (const auto axis = static_cast<int64_t>(axes.of(ir::value_of(x)).value_or(0)); axis > 0) {
    ir::Module& module = *ir::module_of(of);
    const Tensor moved = moveaxis(x, axis, 0);
    Feeds feeds{{x, moveaxis(moved, 0, axis)}};
    for (const ir::Value* input :
         analysis::needed_inputs(module, {ir::value_of(of)}, {ir::value_of(x)}))
      feeds.emplace_back(ir::wrap(input), ir::wrap(input));
    of = call(ir::wrap(module.shared_from_this()), feeds, {of})[0];
    x = moved;
  }
  return {in_result > 0 ? moveaxis(of, in_result, 0) : of, x};
}

/// The gradients with these weights, or else the whole Jacobians or Hessians.
Tensors derivatives(const DifferentiateOptions& options, const Tensor& of, const Tensors& wrt,
                    const Tensor& weights, const analysis::BatchAxes& axes) {
  if (!options.jacobian && !options.hessian)
    return grad(of, wrt, {weights, options.straight_through});
  Tensors results;
  for (const Tensor& one : wrt) {
    const auto [y, x] =
        options.per_example ? with_examples_first(of, one, axes) : std::pair(of, one);
    results.push_back(
        (options.hessian ? hessian : jacobian)(y, x, {.batched = options.per_example}));
  }
  return results;
}

void check_derivatives(const DifferentiateOptions& options, const ir::Value* of,
                       const ir::Values& wrt, const std::vector<runtime::Feed>& given) {
  Feeds feeds;
  for (const runtime::Feed& feed : given)
    feeds.emplace_back(ir::wrap(feed.value), ir::wrap(feed.datum));
  check_gradients(ir::wrap(of), ir::wrap(wrt), feeds,
                  {.order = options.hessian ? 2 : 1,
                   .seed = static_cast<std::uint64_t>(options.seed.value_or(0))});
}

void check_combination(const DifferentiateOptions& options) {
  check_options(options);
  const bool whole = options.jacobian || options.hessian;
  const std::string either = option("jacobian") + " or " + option("hessian");
  if (options.jacobian && options.hessian) bad_usage("choose {}, not both", either);
  if (whole && !options.cotangent.empty())
    bad_usage("{} is only for a gradient", option("cotangent"));
  if (options.straight_through && (whole || options.check)) {
    bad_usage("{} does not go with {}, {}", option("straight_through"), option("check"), either);
  }
  if (options.per_example && !whole) bad_usage("{} needs {}", option("per_example"), either);
}

/// What is differentiated, and by what.
struct Differentiation {
  const ir::Value* of;
  NamedValues wrt;
};

const ir::Value* chosen_value(const Graph& graph, const DifferentiateOptions& options) {
  return ir::value_of(options.of.empty() ? analysis::default_output(*ir::module_of(graph))
                                         : analysis::unzipped(graph[options.of]));
}

/// The graph with floats for its quantised weights, if the gradient is by any of those.
std::optional<Graph> with_floats(const Graph& graph, const DifferentiateOptions& options,
                                 const Monitor& monitor) {
  const ir::Value* of = chosen_value(graph, options);
  const auto is_levels = [&](const std::string& name) {
    return ir::slot_of(ir::value_of(graph[name])) != nullptr && is_integer(graph[name].dtype());
  };
  const bool by_default = options.wrt.empty() && usual_wrt(graph, options, of).empty();
  if (!options.parameters && !by_default && std::ranges::none_of(options.wrt, is_levels)) return {};
  std::optional<Graph> twin = transform::with_float_parameters(graph, of);
  if (twin) {
    note(monitor,
         "quantised weights count as the floats that they stand for, and the gradient passes "
         "straight through quantisers");
  }
  return twin;
}

Differentiation ask(const Graph& graph, const DifferentiateOptions& options,
                    const InputSources& sources, const Monitor& monitor) {
  check_combination(options);
  ir::Module& module = *ir::module_of(graph);
  const ir::Value* of = chosen_value(graph, options);
  if (options.of.empty() && module.outputs().size() > 1) {
    note(monitor,
         fmt::format("differentiating {}; {} chooses another value", describe(of), option("of")));
  }
  const NamedValues wrt = choose_wrt(graph, options, of);
  if (!options.straight_through) explain_zeros(of, without_names(wrt), monitor);
  data::OutputGuard guard = guard_of(graph, sources.files());
  guard.protect({options.cotangent});
  guard.claim(options.out);
  return {of, wrt};
}

Results answer(const Graph& graph, const DifferentiateOptions& options,
               const Differentiation& question, const std::vector<runtime::Feed>& feeds,
               const Monitor& monitor) {
  const std::shared_ptr<ir::Module>& module = ir::module_of(graph);
  const ir::Value* of = question.of;
  const ir::Values wrt = without_names(question.wrt);
  const bool whole = options.jacobian || options.hessian;
  const Array cotangent = options.cotangent.empty() ? Array::scalar(1, DType::kFloat32)
                                                    : ir::array_of(read_array(options.cotangent));
  const Tensor weights = ir::placeholder(*module, {of->type.dtype});
  const analysis::BatchAxes axes({of});
  const Tensors built = derivatives(options, ir::wrap(of), ir::wrap(wrt), weights, axes);
  ir::Values fetches;
  for (const Tensor& gradient : built) {
    fetches.push_back(ir::import_value(*module, gradient));
  }
  runtime::Runner runner(module, {.threads = options.threads,
                                  .seed = options.seed,
                                  .device = options.device,
                                  .precision = options.precision});
  const dataset::MicroBatches micro_batches(feeds, axes);
  if (whole && !options.per_example && !micro_batches.whole()) {
    fail("the model takes {} examples at a time; for more, add {}", micro_batches.length(),
         option("per_example"));
  }
  if (options.check) {
    check_derivatives(options, of, wrt, micro_batches.feeds(0));
    note(monitor, "the derivatives agree with central differences in float64");
  }

  // Gradients of per-example values are concatenated, and those of shared values are summed.
  std::vector<std::vector<Datum>> parts(wrt.size());
  for (int64_t index = 0; index < micro_batches.count(); ++index) {
    std::vector<runtime::Feed> given = micro_batches.feeds(index);
    if (!whole)
      given.push_back(
          {ir::value_of(weights),
           clone(cotangent_for(micro_batches, index, of, axes, cotangent), of->type.dtype)});
    const std::vector<Datum> gradients = runner.run(given, fetches);
    for (size_t i = 0; i < wrt.size(); ++i) {
      if (parts[i].empty() || micro_batches.varies(wrt[i])) {
        parts[i].push_back(gradients[i]);
      } else {
        parts[i][0] = ir::datum_of(ir::wrap(parts[i][0]) + ir::wrap(gradients[i]));
      }
    }
  }
  Results results;
  for (size_t i = 0; i < wrt.size(); ++i) {
    if (micro_batches.varies(wrt[i])) {
      std::vector<Array> arrays;
      for (const Datum& part : parts[i]) arrays.push_back(ir::array_of(ir::wrap(part)));
      parts[i][0] =
          micro_batches.join(wrt[i], arrays, whole ? std::optional<size_t>(0) : std::nullopt);
    }
    add_result(results, question.wrt[i].first, parts[i][0]);
  }
  return results;
}

/// A gradient by an input has the columns that the table gave the input.
void name_columns(Results& results, const dataset::Examples& table, const Monitor& monitor) {
  for (const std::string& text : table.warnings) tell(monitor, Monitor::kWarning, text);
  results.headings.resize(results.arrays.size());
  for (const Json& entry : table.preprocessing["features"].list()) {
    const std::vector<std::string> names = entry["columns"].texts();
    for (size_t i = 0; i < results.arrays.size(); ++i) {
      const auto& [name, array] = results.arrays[i];
      if (name != entry["input"].text() || array.size() != table.size * std::ssize(names)) continue;
      results.headings[i] = names;
      note(monitor, fmt::format("the columns of \"{}\" are {}", name, data::quoted_list(names)));
    }
  }
}

}  // namespace
}  // namespace tasks

using namespace tasks;

Results differentiate(const Graph& graph, const Data& data, const DifferentiateOptions& options,
                      const Monitor& monitor) {
  // The cotangent's input stays in it.
  const Graph copy = with_floats(graph, options, monitor).value_or(graph).clone();
  InputSources sources{data, options.data, options.feed};
  sources.given.feeds.insert(sources.given.feeds.end(), options.feeds.begin(), options.feeds.end());
  const Differentiation question = ask(copy, options, sources, monitor);
  check_result_name(options.out, question.wrt.size());
  const Inputs inputs = read_inputs(copy, sources, {question.of}, false);
  Results results =
      answer(copy, options, question, feeds_for_run(copy, inputs.feeds, monitor), monitor);
  for (const Dataset& table : inputs.fed_tables)
    name_columns(results, dataset::examples_of(table), monitor);
  return delivered(std::move(results), options.out);
}

bool is_export(const DifferentiateOptions& options) { return formats::is_onnx_name(options.out); }

Outcome export_derivatives(const Graph& graph, const DifferentiateOptions& options,
                           const Monitor& monitor) {
  if (!options.feed.empty() || options.check) {
    bad_usage("a .onnx file takes its inputs when it runs, so leave out {} and {}", option("feed"),
              option("check"));
  }
  const Graph floats = with_floats(graph, options, monitor).value_or(graph);
  const auto [of, wrt] = ask(floats, options, {}, monitor);
  const Tensor weights = options.cotangent.empty() ? Tensor() : read_array(options.cotangent);
  const Tensors results = derivatives(options, ir::wrap(of), ir::wrap(without_names(wrt)), weights,
                                      analysis::BatchAxes({of}));
  const std::string name = options.of.empty() ? ir::wrap(of).name() : options.of;
  ExportOptions exporting{.outputs = {{name, ir::wrap(of)}}};
  const char* order = options.hessian ? "2" : "";
  for (size_t i = 0; i < results.size(); ++i) {
    exporting.outputs.emplace_back(fmt::format("d{0}{1}/d{2}{0}", order, name, wrt[i].first),
                                   results[i]);
  }
  return write_onnx(floats, options.out, exporting, monitor);
}

Options options_of(DifferentiateOptions& options) {
  Options all{
      threads_option(options.threads),
      device_option(options.device),
      precision_option(options.precision),
      {"feed", &options.feed, "[NAME=]FILE|VALUE", "Arrays, a table, or a value like 3 or [1,2]"},
      {"out", &options.out, "FILE",
       "Write .npy, .npz, .safetensors, .bin, .csv or .json; or a .onnx model"},
      seed_option(options.seed),
      {"of", &options.of, "NAME", "The value to differentiate (default: the output)"},
      {"wrt", &options.wrt, "NAME", "By what (default: float inputs, or else the weights)"},
      {"parameters", &options.parameters, "", "By every trainable weight"},
      {"jacobian", &options.jacobian, "", "The derivative of each element, not of the sum"},
      {"hessian", &options.hessian, "", "The second derivatives of each element"},
      {"per_example", &options.per_example, "", "With those: each example by its own input alone"},
      {"check", &options.check, "", "Compare with finite differences first"},
      {"straight_through", &options.straight_through, "",
       "Pass through quantisers as if they did not round"},
      {"cotangent", &options.cotangent, "FILE", "Weights for the sum (default: ones)"}};
  add_table_options(all, options.data);
  return all;
}

}  // namespace pullback
