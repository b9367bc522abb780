#include "formats/tflite/quantized/quantized.h"

#include <algorithm>

#include "analysis/real_values.h"
#include "formats/tflite/quantized/kernels.h"
#include "formats/tflite/quantized/operator_kinds.h"
#include "formats/tflite/translator.h"
#include "graph/module.h"
#include "ops/integer_kernel.h"
#include "pullback/ops/quantize.h"

namespace pullback::tflite {
namespace {

Tensor dequantized(const QuantizedTensor& x) {
  return x.scale.defined() ? dequantize(x.values, x.scale, x.zero) : x.values;
}

/// Analyses know the nodes of a dequantiser by their common origin.
ir::Origin origin_for(const ir::Module& module, const TensorDef& port) {
  return ir::make_origin(fmt::format("{}: tensor \"{}\"", module.label, port.name));
}

/// Every member of the operands, in a fixed order.
std::vector<Tensor*> members_of(KernelOperands& operands) {
  std::vector<Tensor*> members{&operands.output.scale, &operands.output.zero};
  for (QuantizedTensor& input : operands.inputs)
    members.insert(members.end(), {&input.values, &input.scale, &input.zero});
  return members;
}

Tensors with_kernel(const Tensors& meanings, KernelOperands operands, LevelKernel kernel) {
  Tensors given;
  std::vector<size_t> places;
  const std::vector<Tensor*> members = members_of(operands);
  for (size_t i = 0; i < members.size(); ++i) {
    if (!members[i]->defined()) continue;
    given.push_back(*members[i]);
    places.push_back(i);
  }
  return ops::with_integer_kernel(
      meanings, given,
      [places, count = operands.inputs.size(), kernel = std::move(kernel)](const Tensors& copies) {
        KernelOperands own{std::vector<QuantizedTensor>(count), {}};
        const std::vector<Tensor*> targets = members_of(own);
        for (size_t i = 0; i < places.size(); ++i) *targets[places[i]] = copies[i];
        return kernel(own);
      });
}

class QuantizedOperator {
 public:
  explicit QuantizedOperator(const LiteNode& node)
      : node_(node), definition_(node.definition()), grids_(node.translator().grids()) {}

  [[nodiscard]] bool reads_levels() const {
    return std::ranges::any_of(definition_.inputs, [&](int index) { return is_levels(index); });
  }

  /// Whether the importer for floats does the same to levels.
  [[nodiscard]] bool only_moves_levels() const {
    if (node_.is("DENSIFY")) return true;
    const bool may_clamp = node_.is("CONCATENATION") || node_.is("MAX_POOL_2D");
    if (grid_rule(definition_.name) != GridRule::kMoves ||
        (may_clamp && activation_of(node_) != FusedActivation::kNone)) {
      return false;
    }
    // Training could not tell the levels of a constant from those that it is joined with.
    const bool joins = node_.is("CONCATENATION") || node_.is("PACK");
    const auto fits = [&](int index) {
      return !is_levels(index) || (have_one_grid(tensor(index), node_.output_def()) &&
                                   !(joins && tensor(index).is_constant()));
    };
    return std::ranges::all_of(definition_.inputs, fits) &&
           std::ranges::all_of(definition_.outputs, fits);
  }

  [[nodiscard]] Tensors import() const {
    KernelOperands operands;
    for (size_t i = 0; i < definition_.inputs.size(); ++i)
      operands.inputs.push_back(with_grid(definition_.inputs[i], node_.optional_input(i)));
    Tensors meanings = quantized(in_floats(operands));
    if (definition_.outputs.empty() || meanings.empty()) return meanings;
    operands.output = with_grid(definition_.outputs[0], {});
    for (const auto family :
         {layer_kernel, elementwise_kernel, interpolating_kernel, recurrent_kernel}) {
      if (LevelKernel kernel = family(node_)) return with_kernel(meanings, operands, kernel);
    }
    return meanings;
  }

 private:
  [[nodiscard]] const TensorDef& tensor(int index) const {
    return node_.model().tensor({node_.subgraph(), index});
  }
  [[nodiscard]] bool is_levels(int index) const {
    return index != kNoTensor && has_levels(tensor(index));
  }

  [[nodiscard]] QuantizedTensor with_grid(int index, const Tensor& values) const {
    if (!is_levels(index)) return {values};
    if (values.defined() &&
        (values.kind() != Kind::kArray || values.dtype() != tensor(index).dtype())) {
      fail("the tensor \"{}\" should hold {}, but is {}", tensor(index).name,
           type_name(tensor(index).type), to_string(ir::type_of(values)));
    }
    return grids_.of({node_.subgraph(), index}, values);
  }

  [[nodiscard]] Tensors in_floats(const KernelOperands& operands) const {
    Tensors floats;
    for (const QuantizedTensor& input : operands.inputs) floats.push_back(dequantized(input));
    if (grid_rule(definition_.name) == GridRule::kLayer) scale_bare_bias(operands, floats);
    return node_.with_inputs(floats).import();
  }

  /// Some files leave out a bias's scale, which is the product of its layer's other two.
  void scale_bare_bias(const KernelOperands& operands, Tensors& floats) const {
    const size_t bias = node_.is("TRANSPOSE_CONV") ? 3 : 2;
    if (!node_.has_input(bias) || !is_integer(floats[bias].dtype())) return;
    const Tensor& input = operands.inputs[node_.is("TRANSPOSE_CONV") ? 2 : 0].scale;
    const Tensor& weights = operands.inputs[1].scale;
    if (input.defined() && weights.defined())
      floats[bias] = astype(floats[bias], DType::kFloat32) * ravel(input * weights);
  }

  /// The results are those for the outputs, and then those for the states among the inputs.
  [[nodiscard]] Tensors quantized(Tensors results) const {
    std::vector<int> targets = definition_.outputs;
    for (const int index : definition_.inputs) {
      if (index != kNoTensor && tensor(index).is_variable) targets.push_back(index);
    }
    for (size_t i = 0; i < std::min(results.size(), targets.size()); ++i) {
      if (!is_levels(targets[i]) || !is_float(results[i].dtype())) continue;
      const QuantizedTensor grid = with_grid(targets[i], {});
      const Tensor zero = grid.zero.defined() ? grid.zero : scalar(0, *tensor(targets[i]).dtype());
      results[i] = quantize(astype(results[i], DType::kFloat32), grid.scale, zero);
    }
    return results;
  }

  const LiteNode& node_;
  const OperatorDef& definition_;
  Grids& grids_;
};

}  // namespace

Tensors import_quantized(const LiteNode& node) {
  const QuantizedOperator op(node);
  const bool stays =
      !node.is("QUANTIZE") && (!op.reads_levels() || op.only_moves_levels() ||
                               grid_rule(node.definition().name) == GridRule::kOpaque);
  return stays ? node.import() : op.import();
}

Tensors QuantizedPorts::translate(const Tensors& inputs) {
  const SubgraphDef& subgraph = translator_.model().subgraphs[translator_.entry()];
  Tensors passed = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Float32 would not give wider levels back.
    const TensorDef& tensor = subgraph.tensors[static_cast<size_t>(subgraph.inputs[i])];
    if (!has_levels(tensor) || tensor.quantization.scales.size() != 1 ||
        item_size(*tensor.dtype()) > 2)
      continue;
    const QuantizedTensor x =
        translator_.grids().of({translator_.entry(), subgraph.inputs[i]}, inputs[i]);
    const ir::Scope located(origin_for(translator_.module(), tensor));
    inputs_.emplace_back(inputs[i], dequantized(x));
    if (x.zero.defined()) passed[i] = quantize(inputs_.back().second, x.scale, x.zero);
  }
  Tensors values = translator_.translate(static_cast<int64_t>(translator_.entry()), passed);
  for (size_t i = 0; i < inputs.size(); ++i)
    values[static_cast<size_t>(subgraph.inputs[i])] = inputs[i];
  return values;
}

void QuantizedPorts::name_values() const {
  ir::Module& module = translator_.module();
  const auto bind = [&](const Tensor& levels, const Tensor& floats) {
    const std::string name = levels.name().append(analysis::kRealSuffix);
    if (module.find(name) == nullptr) module.bind(name, ir::value_of(floats));
  };
  for (const auto& [levels, floats] : inputs_) bind(levels, floats);
  const SubgraphDef& subgraph = translator_.model().subgraphs[translator_.entry()];
  for (size_t i = 0; i < subgraph.outputs.size(); ++i) {
    const TensorId id{translator_.entry(), subgraph.outputs[i]};
    const TensorDef& tensor = translator_.model().tensor(id);
    const Tensor levels = ir::wrap(module.outputs()[i]);
    if (has_levels(tensor) && !tensor.quantization.scales.empty() &&
        levels.kind() == Kind::kArray && levels.dtype() == tensor.dtype()) {
      const ir::Scope located(origin_for(module, tensor));
      bind(levels, dequantized(translator_.grids().of(id, levels)));
    }
  }
}

}  // namespace pullback::tflite
