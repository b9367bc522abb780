#include "formats/onnx/export/exporters.h"

#include "formats/onnx/export/custom_domain.h"
#include "graph/all_ops.h"
#include "passes/passes.h"
#include "platform/once.h"
#include "tensor/convert.h"

namespace pullback::onnx {
namespace {

const ExporterTable& table() {
  return platform::once([] {
    ExporterTable all;
    add_arithmetic_exporters(all);
    add_layers_exporters(all);
    add_lists_exporters(all);
    add_random_exporters(all);
    add_shape_exporters(all);
    add_text_exporters(all);
    add_tree_ensemble_exporters(all);
    return all;
  });
}

struct Emitted : ir::Object {
  Operator op;
  std::vector<bool> given;  ///< For each operand of the ONNX op.
};

DType dtype_for(Takes takes, DType dtype) {
  const bool is_rare = dtype > DType::kString || dtype == DType::kBFloat16;
  if (takes == Takes::kAll || (takes == Takes::kWhole && !is_rare)) return dtype;
  if (dtype == DType::kString || dtype == DType::kFloat16) return dtype;
  if (dtype == DType::kUInt32 || (dtype == DType::kUInt64 && takes == Takes::kSigned)) {
    return DType::kInt64;
  }
  return dtype == DType::kBool ? DType::kInt32 : compute_type(dtype);
}

/// The same op on wider operands, if any needs that.
std::optional<Tensors> widened(const Export& e, Takes takes) {
  Tensors operands = e.inputs;
  bool changed = false;
  for (size_t i = e.node.is(ops::kWhere) ? 1 : 0; i < operands.size(); ++i) {
    if (operands[i].kind() != Kind::kArray) continue;
    const DType wide = dtype_for(takes, operands[i].dtype());
    changed = changed || wide != operands[i].dtype();
    operands[i] = astype(operands[i], wide);
  }
  if (!changed) return std::nullopt;
  Tensors results = e.node.op->apply(operands, e.node.attributes);
  for (size_t i = 0; i < results.size(); ++i) results[i] = astype(results[i], e.type(i).dtype);
  return results;
}

Form form_of(const Export& e) {
  const ExporterTable::OpExporter* entry = table().find(*e.node.op);
  if (entry == nullptr) {
    return e.node.op->expand != nullptr ? e.expanded() : custom_form(e);
  }
  if (std::optional<Tensors> results = widened(e, entry->takes)) return *results;
  if (const auto* type = std::get_if<std::string_view>(&entry->form)) return Operator{*type};
  return std::get<1>(entry->form)(e);
}

/// Whether the writer deals with the op itself.
bool is_structure(const ir::Op& op) { return op.has(ir::kStructural) || op.is(ops::kNoOp); }

}  // namespace
}  // namespace pullback::onnx

namespace pullback::ops {

const ir::Op kOnnxNode({.name = "onnx_node",
                        .attributes = {{"node", kObject}, {"types", kTypes}},
                        .flags = ir::kStructural | ir::kUnique | ir::kLowered,
                        .infer = [](const ir::Inference& in) {
                          return in.attributes.get<ir::Types>("types");
                        }});

}  // namespace pullback::ops

namespace pullback::onnx {

void ExporterTable::add(Takes takes, std::initializer_list<OpExporter> entries) {
  for (const OpExporter& entry : entries)
    entries_.emplace(&entry.op, OpExporter{entry.op, entry.form, takes});
}

const ExporterTable::OpExporter* ExporterTable::find(const ir::Op& op) const {
  const auto found = entries_.find(&op);
  return found != entries_.end() ? &found->second : nullptr;
}

bool has_exporter(const ir::Op& op) { return table().find(op) != nullptr; }

Tensors Export::emit(const Operator& op, const Tensors& operands, ir::Types types) const {
  const auto emitted = std::make_shared<Emitted>();
  emitted->op = op;
  Tensors given;
  for (const Tensor& operand : operands) {
    emitted->given.push_back(operand.defined());
    if (operand.defined()) given.push_back(operand);
  }
  return outputs_of(
      add_node(module, ops::kOnnxNode, given, {{"node", emitted}, {"types", std::move(types)}}));
}

bool is_exportable(const ir::Op& op) {
  return is_structure(op) || op.has(ir::kLowered) || op.expand != nullptr || has_exporter(op) ||
         find_custom_importer(op.name) != nullptr;
}

passes::Program legalize(passes::Program program, std::set<std::string>& notes) {
  // Inside a region, a rewrite defers errors to run time. These two must fail the export now.
  for_each_nested(schedule(program->root()), [](const ir::Node& node) {
    if (is_exportable(*node.op)) return;
    fail("{}{}the op {} cannot be written as ONNX", node.origin ? node.origin->text : "",
         node.origin ? ": " : "", node.op->name);
  });
  std::string fault;
  for (bool changed = true; changed;) {
    changed = false;
    const auto rule = [&](ir::Rewriter& rewriter, const ir::Node& node,
                          const Tensors& inputs) -> std::optional<Tensors> {
      if (is_structure(*node.op)) return std::nullopt;
      try {
        Form form = form_of({node, rewriter.target(), inputs, notes});
        if (std::holds_alternative<Operator>(form.value)) return std::nullopt;
        changed = true;
        return std::get<Tensors>(std::move(form.value));
      } catch (const Error& error) {
        fault = fmt::format("{}{}cannot write {} as ONNX: {}", node.origin ? node.origin->text : "",
                            node.origin ? ": " : "", node.op->name, error.what());
        return outputs_of(add_node(rewriter.target(), *node.op, inputs, node.attributes));
      }
    };
    const passes::Program next = passes::rewrite(program, rule);
    if (!fault.empty()) fail("{}", fault);
    if (changed) program = passes::prune(passes::simplify(next));
  }
  return program;
}

Written operator_of(const ir::Node& node) {
  if (!node.is(ops::kOnnxNode)) {
    std::set<std::string> notes;
    const Form form = form_of({node, *node.region->module, wrap(node.inputs), notes});
    return {std::get<Operator>(form.value), node.inputs};
  }
  const auto& emitted = node.attributes.object<Emitted>("node");
  Written written{emitted.op};
  auto next = node.inputs.begin();
  for (const bool given : emitted.given) written.operands.push_back(given ? *next++ : nullptr);
  return written;
}

}  // namespace pullback::onnx
