#include "pullback/grad.h"

#include <algorithm>

#include "convert.h"
#include "formats/save.h"
#include "graph/builder.h"
#include "guard.h"
#include "inputs.h"
#include "output.h"
#include "pullback/check.h"
#include "pullback/derivatives.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"
#include "results.h"
#include "tensor/fail.h"
#include "train/parameters.h"
#include "train/paths.h"
#include "train/slices.h"

namespace pullback::cli {
namespace {

struct Arguments : RunFlags {
  std::string of;
  std::vector<std::string> wrt;
  bool parameters = false;
  bool jacobian = false;
  bool hessian = false;
  bool per_example = false;
  bool check = false;
  bool straight_through = false;
  std::string cotangent;
};

NamedValues choose_wrt(const Graph& graph, const Arguments& arguments, const ir::Value* of) {
  ir::Module& module = *ir::module_of(graph);
  ir::Values inputs = train::needed_inputs(module, {of});
  std::erase_if(inputs, [](const ir::Value* input) { return !input->type.differentiable(); });
  NamedValues wrt =
      named_values(graph, arguments.wrt, arguments.parameters ? ir::Values() : inputs);
  if (arguments.parameters || wrt.empty()) {
    for (const auto& entry : named_values(graph, {}, train::parameters_of(module, {of}))) {
      if (std::ranges::count(wrt, entry) == 0) wrt.push_back(entry);
    }
  }
  if (wrt.empty()) {
    fail("{}: {} reads no float input and no weight; choose a value with --wrt", module.label,
         train::describe(of));
  }
  return wrt;
}

void explain_zeros(const ir::Value* of, const ir::Values& wrt) {
  const std::vector<const ir::Node*> cuts = train::cutting_nodes({of}, wrt);
  for (size_t i = 0; i < wrt.size(); ++i) {
    if (cuts[i] != nullptr && wrt[i]->type.differentiable()) {
      const std::string message =
          fmt::format("no gradient of {} reaches {}: it is cut by {}", train::describe(of),
                      train::describe(wrt[i]), train::describe(*cuts[i]));
      if (!of->type.differentiable()) fail("{}; choose an earlier value with --of", message);
      note(message);
    } else if (!train::depends_on(of, {wrt[i]})) {
      note(fmt::format("{} does not depend on {}", train::describe(of), train::describe(wrt[i])));
    }
  }
}

/// A slice's cotangent, which is zero for the copies that fill it up.
Array cotangent_for(const train::Slices& slices, int64_t slice, const ir::Value* of,
                    const Array& given) {
  if (slices.whole()) return given;
  const std::optional<Dims>& shape = of->type.shape;
  const bool by_row =
      shape && given.rank() == shape->size() && given.rank() > 0 && given.shape[0] == slices.rows();
  Array part = by_row ? slices.part(given, slice) : given;
  const int64_t rows = slices.rows_in(slice);
  if (rows == slices.length()) return part;
  if (!shape || shape->empty() || given.rank() > shape->size()) {
    fail("the model takes {} examples at a time, and {} does not keep them apart", slices.length(),
         train::describe(of));
  }
  part = part.reshaped(join(Dims(shape->size() - part.rank(), 1), part.shape));
  Array padded = Array::zeros(part.dtype, join({slices.length()}, part.shape.sub(1)));
  copy(part, padded.narrowed(0, 0, rows));
  return padded;
}

/// The gradients with these weights, or else the whole Jacobians or Hessians.
Tensors derivatives(const Arguments& arguments, const Tensor& of, const Tensors& wrt,
                    const Tensor& weights) {
  if (!arguments.jacobian && !arguments.hessian)
    return grad(of, wrt, {weights, arguments.straight_through});
  Tensors results;
  for (const Tensor& x : wrt) {
    results.push_back(
        (arguments.hessian ? hessian : jacobian)(of, x, {.batched = arguments.per_example}));
  }
  return results;
}

void check_derivatives(const Arguments& arguments, const ir::Value* of, const ir::Values& wrt,
                       const std::vector<runtime::Feed>& given) {
  Feeds feeds;
  for (const runtime::Feed& feed : given)
    feeds.emplace_back(ir::wrap(feed.value), ir::wrap(feed.datum));
  check_gradients(ir::wrap(of), ir::wrap(wrt), feeds,
                  {.order = arguments.hessian ? 2 : 1,
                   .seed = static_cast<std::uint64_t>(arguments.seed.value_or(0))});
  note("the derivatives agree with central differences in float64");
}

/// Writes a model that gives `of` and its derivatives.
void export_derivatives(const Graph& graph, const Arguments& arguments, const ir::Value* of,
                        const NamedValues& named) {
  if (!arguments.inputs.empty() || arguments.check) {
    throw UsageError("a .onnx file takes its inputs when it runs, so leave out -i and --check");
  }
  const Tensors wrt = ir::wrap(without_names(named));
  const Tensor weights = arguments.cotangent.empty() ? Tensor() : read_array(arguments.cotangent);
  const Tensors results = derivatives(arguments, ir::wrap(of), wrt, weights);
  const std::string name = arguments.of.empty() ? ir::wrap(of).name() : arguments.of;
  ExportOptions options{.outputs = {{name, ir::wrap(of)}}};
  const char* order = arguments.hessian ? "2" : "";
  for (size_t i = 0; i < results.size(); ++i) {
    options.outputs.emplace_back(fmt::format("d{0}{1}/d{2}{0}", order, name, named[i].first),
                                 results[i]);
  }
  write_onnx(graph, arguments.output, options, arguments.common.json);
}

void run(const Arguments& arguments) {
  const bool whole = arguments.jacobian || arguments.hessian;
  if (arguments.jacobian && arguments.hessian)
    throw UsageError("choose one of --jacobian and --hessian");
  if (whole && !arguments.cotangent.empty()) throw UsageError("--cotangent is only for a gradient");
  if (arguments.straight_through && (whole || arguments.check)) {
    throw UsageError("--straight-through does not go with --jacobian, --hessian or --check");
  }
  if (arguments.per_example && !whole)
    throw UsageError("--per-example needs --jacobian or --hessian");
  const Graph graph = arguments.common.load();
  const std::shared_ptr<ir::Module>& module = ir::module_of(graph);
  const ir::Value* of = arguments.of.empty() ? ir::value_of(train::default_output(*module))
                                             : module->at(arguments.of);
  if (arguments.of.empty() && module->outputs().size() > 1) {
    note(fmt::format("differentiating {}; --of chooses another value", train::describe(of)));
  }
  const NamedValues named = choose_wrt(graph, arguments, of);
  const ir::Values wrt = without_names(named);
  if (!arguments.straight_through) explain_zeros(of, wrt);
  const bool exports = formats::is_onnx_name(arguments.output);
  if (!exports) check_result_name(arguments.output, wrt.size());
  data::OutputGuard guard = guard_of(graph, arguments.inputs);
  guard.protect({arguments.cotangent});
  guard.claim(arguments.output);
  if (exports) return export_derivatives(graph, arguments, of, named);
  const std::vector<runtime::Feed> feeds =
      feeds_for_run(graph, read_inputs(graph, arguments.inputs, {of}, false).feeds);

  const Array cotangent = arguments.cotangent.empty()
                              ? Array::scalar(1, DType::kFloat32)
                              : ir::array_of(read_array(arguments.cotangent));
  const Tensor weights = ir::placeholder(*module, {of->type.dtype});
  ir::Values fetches;
  for (const Tensor& gradient : derivatives(arguments, ir::wrap(of), ir::wrap(wrt), weights)) {
    fetches.push_back(ir::import_value(*module, gradient));
  }
  runtime::Runner runner(module, {.threads = arguments.common.threads, .seed = arguments.seed});
  const train::Slices slices(feeds);
  if (whole && !arguments.per_example && !slices.whole()) {
    fail("the model takes {} examples at a time; for more, add --per-example", slices.length());
  }
  if (arguments.check) check_derivatives(arguments, of, wrt, slices.feeds(0));
  ir::Values cut;
  for (const runtime::Feed& feed : feeds) {
    if (slices.cuts(feed)) cut.push_back(feed.value);
  }

  // What belongs to the examples is joined, and what they share is added up.
  std::vector<std::vector<Datum>> parts(wrt.size());
  for (int64_t slice = 0; slice < slices.count(); ++slice) {
    std::vector<runtime::Feed> given = slices.feeds(slice);
    if (!whole)
      given.push_back({ir::value_of(weights),
                       clone(cotangent_for(slices, slice, of, cotangent), of->type.dtype)});
    const std::vector<Datum> gradients = runner.run(given, fetches);
    for (size_t i = 0; i < wrt.size(); ++i) {
      if (parts[i].empty() || train::depends_on(wrt[i], cut)) {
        parts[i].push_back(gradients[i]);
      } else {
        parts[i][0] = ir::datum_of(ir::wrap(parts[i][0]) + ir::wrap(gradients[i]));
      }
    }
  }
  Results results;
  for (size_t i = 0; i < wrt.size(); ++i) {
    if (train::depends_on(wrt[i], cut)) {
      std::vector<Array> arrays;
      for (const Datum& part : parts[i]) arrays.push_back(ir::array_of(ir::wrap(part)));
      parts[i][0] = slices.join(wrt[i], arrays);
    }
    results.add(named[i].first, parts[i][0]);
  }
  deliver(results, arguments.output, arguments.common.json);
}

}  // namespace

void add_grad(Command& program) {
  static Arguments arguments;
  Command command =
      program.add("grad", "Differentiate the sum of an output by inputs, weights or any values",
                  "  pullback grad model.onnx -i x.npy -o saliency.npy\n"
                  "  pullback grad model.onnx -i x.npy --of logits --wrt fc.weight --wrt fc.bias\n"
                  "  pullback grad model.onnx -i x.npy --parameters --dtype float64 -o all.npz\n"
                  "  pullback grad model.onnx -i x.npy --jacobian --per-example --check");
  arguments.add_to(command, "Arrays, a table of numbers, or a value like 3 or [1,2]",
                   "Write .npy, .npz, .safetensors, .csv or .json; or a .onnx model");
  command.option("--of", arguments.of, "NAME", "The value to differentiate (default: the output)");
  command.option("--wrt", arguments.wrt, "NAME",
                 "By what (default: float inputs, or else the weights)");
  command.flag("--parameters", arguments.parameters, "By every trainable weight");
  command.flag("--jacobian", arguments.jacobian, "The derivative of each element, not of the sum");
  command.flag("--hessian", arguments.hessian, "The second derivatives of each element");
  command.flag("--per-example", arguments.per_example,
               "With those: each example by its own input alone");
  command.flag("--check", arguments.check, "Compare with finite differences first");
  command.flag("--straight-through", arguments.straight_through,
               "Pass through quantisers as if they did not round");
  command.option("--cotangent", arguments.cotangent, "FILE", "Weights for the sum (default: ones)");
  command.on_run([] { run(arguments); });
}

}  // namespace pullback::cli
