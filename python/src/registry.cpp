// The registry of ops; and, in a private submodule, what the tests need to see of the inside.
#include "pullback/registry.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "data/chat_template.h"
#include "feeds.h"
#include "formats/onnx/export/exporters.h"
#include "passes/passes.h"
#include "tensor/device.h"
#include "tensor/fail.h"
#include "tokenizer.h"

namespace pullback::python {
namespace {

nb::dict describe_ops() {
  const nb::dict ops;
  for (const ir::Op* op : ir::all_ops()) {
    const nb::dict entry;
    entry["differentiable"] = !op->has(ir::kStopsGradient) && !op->has(ir::kLowered) &&
                              (op->vjp != nullptr || op->expand != nullptr);
    entry["pure"] = !op->has(ir::kUnique) && !op->has(ir::kEffect) && !op->has(ir::kStructural);
    entry["lowered"] = op->has(ir::kLowered);
    entry["exportable"] = onnx::is_exportable(*op);
    ops[nb::cast(op->name)] = entry;
  }
  return ops;
}

ir::Attribute attribute_from(ir::AttributeKind kind, nb::handle object) {
  switch (kind) {
    case ir::AttributeKind::kInt:
      return nb::cast<int64_t>(nb::int_(object));
    case ir::AttributeKind::kFloat:
      return nb::cast<double>(object);
    case ir::AttributeKind::kString:
      return Convert<std::string>::from(object);
    case ir::AttributeKind::kInts:
      return Dims(Convert<Shape>::from(object));
    case ir::AttributeKind::kDType:
      return Convert<DType>::from(object);
    case ir::AttributeKind::kArray:
      return ir::array_of(Convert<Tensor>::from(object));
    case ir::AttributeKind::kTypes: {
      ir::Types types;
      for (const Tensor& example : Convert<Tensors>::from(object))
        types.push_back(ir::type_of(example));
      return types;
    }
    default:
      fail("this attribute cannot be given from Python");
  }
}

TensorList apply(std::string_view name, Argument<Tensors> inputs, const nb::kwargs& given) {
  const ir::Op& op = ir::op_named(name);
  ir::Attributes attributes;
  for (const ir::AttributeSpec& spec : op.attributes) {
    attributes = attributes.with(spec.name, attribute_from(spec.kind, given[nb::cast(spec.name)]));
  }
  return to_list(op.apply(inputs, attributes));
}

ir::Values values_of(const Tensors& tensors) {
  ir::Values values;
  for (const Tensor& tensor : tensors) {
    if (tensor.has_data()) fail("expected values of a graph, but got data");
    values.push_back(ir::value_of(tensor));
  }
  if (values.empty()) fail("expected at least one value");
  return values;
}

nb::set names_in(const ir::Region& region, const ir::Values& roots) {
  nb::set names;
  ir::for_each_nested(ir::schedule(region, roots),
                      [&](const ir::Node& node) { names.add(node.op->name); });
  return names;
}

nb::set ops_in(const Tensors& tensors) {
  const ir::Values roots = values_of(tensors);
  return names_in(*roots[0]->node->region, roots);
}

nb::set resolved_ops(const Tensors& tensors, bool lowered) {
  const ir::Values roots = values_of(tensors);
  passes::Request request{*ir::module_of(tensors[0]), {}, roots};
  for (const ir::Value* input : request.graph.inputs())
    request.feeds.push_back({input, input->type});
  const ir::Backend& cpu = ir::cpu_backend();
  passes::Program program = passes::resolve(passes::extract(request).program, true, cpu);
  if (lowered) program = cpu.lower(program);
  return names_in(program->root(), program->root().results);
}

nb::list planned_ops(const Session& session, nb::handle feeds, Argument<Tensors> fetches) {
  runtime::Runner& runner = ir::runner_of(session);
  BorrowedFeeds given(runner.module(), feeds);
  std::vector<StepProfile> steps;
  runner.run(given.feeds, values_of(fetches), {.profile = &steps});
  nb::list names;
  for (const StepProfile& step : steps) names.append(step.op);
  return names;
}

nb::dict read_counters() {
  const nb::dict counts;
  counts["heap_allocations"] = counters().heap_allocations;
  counts["heap_bytes"] = counters().heap_bytes;
  counts["copied_elements"] = counters().copied_elements;
  counts["copied_list_elements"] = counters().copied_list_elements;
  counts["plans_built"] = counters().plans_built;
  counts["uploaded"] = traffic().uploaded;
  counts["downloaded"] = traffic().downloaded;
  return counts;
}

auto render_chat(std::string_view source, std::string_view variables) {
  data::RenderedChat chat = data::ChatTemplate(source).render(data::Json::parse(variables));
  return std::pair(std::move(chat.text), std::move(chat.generated));
}

void bind_internal(nb::module_& module) {
  nb::module_ internal = module.def_submodule("_internal");
  internal.def("ops", describe_ops, "What the registry says of each op, by name.");
  internal.def("apply", apply, "Applies an op to a list of operands, with keywords as attributes.");
  define(internal, "ops_in", ops_in, "The names of the ops that these values need.");
  define(internal, "resolved_ops", resolved_ops,
         "The same, once gradients are expanded, or also fused and packed.", "tensors"_a,
         nb::kw_only(), "lowered"_a = false);
  internal.def("planned_ops", planned_ops, "Runs a session, and lists the op of each step.");
  internal.def("render_chat", render_chat, "A template's text and generated ranges, from JSON.");
  internal.def("counters", read_counters, "The work that this thread has done so far.");
  bind_tokenizer(internal);
}

}  // namespace

void bind_registry(nb::module_& module) {
  nb::class_<OpInfo>(module, "OpInfo", "One of the ops that graphs are made of.")
      .def_ro("name", &OpInfo::name, "Its name in errors and profiles.")
      .def_ro("differentiable", &OpInfo::differentiable, "Whether a gradient flows through it.")
      .def_ro("onnx", &OpInfo::onnx, "The ONNX ops that load as this one alone.")
      .def_ro("tensorflow", &OpInfo::tensorflow, "The TensorFlow ops that load as this one alone.")
      .def_ro("samediff", &OpInfo::samediff, "The SameDiff ops that load as this one alone.")
      .def_ro("tflite", &OpInfo::tflite, "The TFLite ops that load as this one alone.")
      .def_ro("keras", &OpInfo::keras, "The Keras layers that load as this one alone.")
      .def_ro("dl4j", &OpInfo::dl4j, "The DL4J layers that load as this one alone.")
      .def("__repr__", [](const OpInfo& op) { return fmt::format("<OpInfo {}>", op.name); });
  module.def("registered_ops", registered_ops, "Every op, in order of name.");
  module.def("op_info", op_info, "name"_a, "The op with this name.");
  module.def("op_for", op_for, "format"_a, "foreign_name"_a,
             "The op that a format's op loads as, or `None` if it becomes several.\n\n"
             "`format` is \"onnx\", \"tensorflow\", \"samediff\", \"tflite\", \"keras\" or "
             "\"dl4j\". An op that cannot be loaded is "
             "an error.");
  bind_internal(module);
}

}  // namespace pullback::python
