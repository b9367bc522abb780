#include "transform/quantized/float_twin.h"

#include <algorithm>

#include "analysis/dataflow.h"
#include "analysis/views.h"
#include "data/shuffle.h"
#include "ops/recomputed.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/grad.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/quantize.h"
#include "tensor/convert.h"
#include "transform/subgraph.h"

namespace pullback::transform {
namespace {

using analysis::DequantizeSite;
using analysis::Quantization;
using analysis::QuantizedWeight;
using analysis::QuantizeSite;
using ir::Node;
using ir::Value;

/// The values that follow from `seeds`. All that lies in a loop or a branch counts if its node
/// does.
ir::ValueSet downstream_of(ir::ValueSet seeds, const std::vector<const Node*>& nodes) {
  for (const Node* node : nodes) {
    if (node->region->parent != nullptr || analysis::reads_only_shape(*node)) continue;
    bool follows = false;
    node->for_each_dependency([&](const Value* input) { follows |= seeds.contains(input); });
    if (!follows) continue;
    ir::for_each_nested({node}, [&](const Node& member) {
      for (const Value& output : member.outputs) seeds.insert(&output);
    });
  }
  return seeds;
}

/// Whether a relu or a clip has made `x` lie within the bounds already.
bool is_clamped(const Tensor& x, const ActivationGrid& grid) {
  const Value* value = ir::value_of(x);
  while (analysis::is_view(*value->node) || value->node->is(ops::kMaxPool, ops::kMean))
    value = value->node->inputs[0];
  const Node& node = *value->node;
  const auto bound = [&](size_t i) {
    const Array* literal = ir::literal_of(node.inputs[i]);
    return literal != nullptr && literal->size() == 1 ? literal->item() : NAN;
  };
  if (node.is(ops::kRelu)) return grid.floor <= 0 && grid.ceiling == HUGE_VAL;
  return node.is(ops::kClip) && bound(1) >= grid.floor && bound(2) <= grid.ceiling;
}

class TwinBuilder {
 public:
  TwinBuilder(FloatTwin& twin, ir::Module& source, const Quantization& found,
              const TwinOptions& options)
      : twin_(twin), source_(source), found_(found), options_(options) {
    if (options.purpose != TwinOptions::kGradient)
      twin.grids = refittable_grids(found, options.results);
    choose_weights();
    find_live();
  }

  void build() {
    ir::Values roots = source_.outputs();
    for (const ir::Values& more : {source_.inputs(), options_.results})
      roots.insert(roots.end(), more.begin(), more.end());
    Subgraph subgraph(source_, roots, std::bind_front(&TwinBuilder::rule, this));
    const ir::Rewriter& copies = subgraph.copies;
    twin_.module = subgraph.module;
    twin_.results = copies[options_.results];
    for (const Node* node : found_.nodes) {
      const Value* value = node->output();
      if (node->is(ops::kStored) && is_float(value->type.dtype) && copies.reached(value))
        twin_.stored.emplace(value, copies[value]);
      if (!twin_.grids.contains(value) || !floats_.contains(value)) continue;
      const Value* watched = twin_.grids.at(value).watched;
      twin_.watched.push_back({value, watched == value ? floats_.at(value) : copies[watched]});
    }
    subgraph.keep_names();
    ir::Values outputs;
    for (const Tensor& output : copies[source_.outputs()]) outputs.push_back(ir::value_of(output));
    twin_.module->set_outputs(outputs);
    ir::mark_restructured(*twin_.module);
    if (!twin_.adapted.empty()) record_lora_scale(*twin_.module, options_.lora_scale);
  }

 private:
  void choose_weights() {
    for (const Value* stored : options_.trained) {
      if (is_float(stored->type.dtype)) live_.insert(stored);
    }
    for (const Node* node : found_.nodes) {
      const auto weight = found_.weights.find(node->output());
      if (weight == found_.weights.end()) continue;
      const auto& [levels, about] = *weight;
      if (!options_.trained.contains(about.stored) || about.is_exposed) continue;
      live_.erase(about.stored);
      if (options_.rank == 0) {
        mastered_.insert(levels);
        live_.insert(levels);
      } else if (const std::optional<QuantizedMatrix> matrix = QuantizedMatrix::of(found_, levels);
                 matrix && std::min(matrix->rows, matrix->columns) > options_.rank) {
        for (const Node* layer : matrix->layers) adapted_layers_[layer] = twin_.adapted.size();
        twin_.adapted.push_back({levels, *matrix, {}});
        live_.insert(levels);
      }
    }
  }

  /// Unless a frozen layer comes first, the range of the inputs may follow the new data too.
  void find_live() {
    live_ = downstream_of(live_, found_.nodes);
    ir::ValueSet layers;
    for (const Node* node : found_.nodes) {
      if (analysis::is_layer(*node)) layers.insert(node->output());
    }
    layers = downstream_of(layers, found_.nodes);
    ir::ValueSet seeds = live_;
    for (const auto& [levels, site] : found_.quantizers) {
      if (!live_.contains(levels) && layers.contains(levels) &&
          options_.purpose == TwinOptions::kTraining) {
        return;
      }
      seeds.insert(levels);
    }
    live_ = downstream_of(seeds, found_.nodes);
  }

  std::optional<Tensors> rule(ir::Rewriter& copies, const Node& node, const Tensors& inputs) {
    copies_ = &copies;
    const Value* result = node.output();
    if (node.is(ops::kShapeOf, ops::kArgmax) && floats_.contains(node.inputs[0]) &&
        found_.quantizers.contains(found_.sources_of(node.inputs[0])[0])) {
      return copies.copy_node(node, {floats_.at(node.inputs[0])});
    }
    if (!live_.contains(result)) return std::nullopt;
    if (node.is(ops::kIntegerKernel)) return meanings(node, inputs);
    if (const auto site = found_.quantizers.find(result); site != found_.quantizers.end()) {
      floats_[result] = unquantized(site->second);
    } else if (const auto read = found_.dequantizers.find(result);
               read != found_.dequantizers.end()) {
      return dequantized(read->second);
    } else if (adapted_layers_.contains(&node) && is_float(result->type.dtype)) {
      return Tensors{adapted_product(node, inputs[0], inputs[1])};
    } else if (found_.moves.contains(result)) {
      move(node, inputs);
    }
    return std::nullopt;
  }

  /// The kernel would read the file's weights, and not their masters.
  Tensors meanings(const Node& kernel, Tensors inputs) {
    for (const Value& output : kernel.outputs) {
      if (const Tensor floats = floats_of(kernel.inputs[output.index]); floats.defined())
        floats_[&output] = floats;
    }
    inputs.resize(kernel.outputs.size());
    return inputs;
  }

  [[nodiscard]] const Tensor& copy_of(const Value* value) const { return (*copies_)[value]; }

  /// What live levels stand for; undefined for others.
  Tensor floats_of(const Value* levels) {
    if (mastered_.contains(levels) && !floats_.contains(levels))
      floats_[levels] = add_master(found_.weights.at(levels));
    const auto known = floats_.find(levels);
    return known != floats_.end() ? known->second : Tensor();
  }

  [[nodiscard]] std::string name_of(const Value* stored) const {
    const std::string name = source_.name_of(stored);
    return name.empty() ? ir::slot_of(stored)->key : name;
  }

  Tensor add_master(const QuantizedWeight& weight) {
    constexpr int64_t kSurveyedRows = 64;
    ir::Module& module = copies_->target();
    const ir::Scope top(module.root(), ir::Scope::kWithoutControl);
    const WeightGrid grid(found_, weight);
    const bool trains = options_.purpose == TwinOptions::kTraining;
    const Tensor start = trains ? grid.first_master()
                         : options_.purpose == TwinOptions::kSurvey
                             ? grid.first_values(kSurveyedRows)
                             : grid.values(grid.stored());
    const auto slot = std::make_shared<ir::Slot>();
    // What a file claims about its floats says nothing of levels.
    if (is_float(weight.stored->type.dtype)) slot->key = ir::slot_of(weight.stored)->key;
    const Tensor master =
        ir::stored(module, slot, {DType::kFloat32, weight.shape}, contiguous(ir::array_of(start)));
    if (const std::string name = name_of(weight.stored); !name.empty())
      module.bind(name, ir::value_of(master));
    twin_.stored[weight.stored] = master;
    return trains ? grid.straight_through(master) : master;
  }

  Tensor unquantized(const QuantizeSite& site) {
    Tensor x = site.is_fused ? layer_results_.at(site.input) : copy_of(site.input);
    if (const auto known = twin_.grids.find(site.levels); known != twin_.grids.end()) {
      const ActivationGrid& grid = known->second;
      if (grid.is_bounded || (grid.floor == -HUGE_VAL && grid.ceiling == HUGE_VAL) ||
          is_clamped(x, grid)) {
        return x;
      }
      return grid.floor == 0 && grid.ceiling == HUGE_VAL ? relu(x)
                                                         : clip(x, grid.floor, grid.ceiling);
    }
    const auto [low, high] = ops::finite_range(site.levels->type.dtype);
    // A dynamic quantiser's range follows the values, so it clips none.
    const bool is_dynamic =
        !analysis::constant_of(analysis::spread_source(site.scale).value).defined();
    // A probability that is rounded to zero would give its logarithm a wild gradient.
    const bool is_probability =
        high - low >= UINT8_MAX &&
        analysis::behind_views(ir::value_of(x))->node->is(ops::kSoftmax, ops::kSigmoid);
    if (options_.purpose == TwinOptions::kSurvey ||
        ((is_dynamic || is_probability) && options_.purpose == TwinOptions::kTraining)) {
      return x;
    }
    const Tensor wide = astype(x, compute_type(x.dtype()));
    const Tensor scale = stop_gradient(astype(copy_of(site.scale), wide.dtype()));
    const Tensor zero = stop_gradient(astype(copy_of(site.zero), wide.dtype()));
    const Tensor rounded = clip(round(wide / scale), low - zero, high - zero) * scale;
    const Tensor inside =
        is_dynamic ? wide : clip(wide, (low - zero) * scale, (high - zero) * scale);
    return astype(with_gradient_of(inside, rounded), x.dtype());
  }

  /// The floats of frozen levels that are joined with live ones; undefined if they are not traced.
  [[nodiscard]] Tensor frozen_floats(const Value* levels) const {
    const Value* source = found_.sources_of(levels)[0];
    if (const auto site = found_.quantizers.find(source); site != found_.quantizers.end())
      return dequantize(copy_of(levels), copy_of(site->second.scale), copy_of(site->second.zero));
    const auto weight = found_.weights.find(source);
    if (weight == found_.weights.end()) return {};
    const WeightLevels by = WeightGrid(found_, weight->second).parameters();
    return by.scale.size() == 1 ? dequantize(copy_of(levels), by.scale, by.zero) : Tensor();
  }

  /// Does to floats what the node does to levels.
  void move(const Node& node, Tensors inputs) {
    const analysis::LevelMove& move = found_.moves.at(node.output());
    if (node.is(ops::kIf)) return move_in_branches(node, inputs[0]);
    const auto has_floats = [&](const Value* part) { return floats_of(part).defined(); };
    const auto live = std::ranges::find_if(move.parts, has_floats);
    if (live == move.parts.end()) return;
    if (move.is_conversion) {
      floats_[node.output()] = floats_of(*live);
      return;
    }
    const DType dtype = floats_of(*live).dtype();
    for (size_t i = 0; i < move.parts.size(); ++i) {
      const Value* part = move.parts[i];
      const Tensor floats = has_floats(part) ? floats_of(part) : frozen_floats(part);
      if (!floats.defined()) return;
      inputs[i] = astype(floats, dtype);
    }
    if (move.padding != nullptr) inputs[1] = scalar(0, dtype);
    if (node.is(ops::kBlend)) inputs[2] = astype(inputs[2], dtype);
    const Tensors moved = copies_->copy_node(node, inputs);
    for (const Value& output : node.outputs) floats_[&output] = moved[output.index];
  }

  void move_in_branches(const Node& node, const Tensor& predicate) {
    const auto has_floats = [&](const Value* value) { return floats_of(value).defined(); };
    if (node.outputs.size() != 1 || std::ranges::none_of(node.captures, has_floats)) return;
    const auto arm = [&](size_t i) {
      copies_->inline_region(*node.regions[i]);
      const Value* result = node.regions[i]->results[0];
      const Tensor floats = has_floats(result) ? floats_of(result) : frozen_floats(result);
      if (!floats.defined()) fail("its branches give levels of which only some can be trained");
      return Tensors{floats};
    };
    floats_[node.output()] = build_if(
        copies_->target(), predicate, [&] { return arm(0); }, [&] { return arm(1); })[0];
  }

  Tensor layer_operand(const DequantizeSite& site, size_t side, DType dtype) {
    const analysis::LevelOperand& operand = site.operands[side];
    if (const Tensor floats = operand.is_traced ? floats_of(operand.levels) : Tensor();
        floats.defined()) {
      return astype(floats, dtype);
    }
    const Tensor steps = astype(copy_of(operand.centered), DType::kFloat32);
    Tensor scale = astype(copy_of(operand.scale), DType::kFloat32);
    if (scale.size() == 1) {
      scale = ops::as_scalar(scale);
    } else if (site.layer->is(ops::kConv)) {
      scale = ops::with_trailing_axes(ravel(scale), ops::early_rank(steps) - 1);
    } else if (side == 0 && scale.has_rank() && scale.rank() == 1) {
      scale = expand_dims(scale, 1);
    }
    return astype(steps * scale, dtype);
  }

  std::optional<Tensors> dequantized(const DequantizeSite& site) {
    const DType dtype = site.result->type.dtype;
    if (site.layer == nullptr) {
      const Tensor floats = floats_of(site.operands[0].levels);
      if (!floats.defined()) return std::nullopt;
      // A node of its own keeps the result's name apart from that of the floats.
      return Tensors{identity(astype(floats, dtype))};
    }
    const Tensors operands{layer_operand(site, 0, dtype), layer_operand(site, 1, dtype)};
    Tensor y = adapted_layers_.contains(site.layer)
                   ? adapted_product(*site.layer, operands[0], operands[1])
                   : (*site.layer->op)(operands, site.layer->attributes);
    const Tensor bias = site.is_bias_traced ? floats_of(site.bias) : Tensor();
    if (bias.defined()) y = y + astype(bias, dtype);
    for (const Value* other : site.others) y = y * astype(copy_of(other), dtype);
    const Tensor divisor = site.divisor != nullptr ? copy_of(site.divisor) : Tensor();
    if (site.bias != nullptr && !bias.defined()) {
      const Tensor& factor = copy_of(site.factor);
      y = y + astype(copy_of(site.bias), dtype) * (divisor.defined() ? factor * divisor : factor);
    }
    layer_results_[site.result] = y;
    return Tensors{divisor.defined() ? y / divisor : y};
  }

  Tensor adapted_product(const Node& layer, const Tensor& x, Tensor weight) {
    const size_t number = adapted_layers_.at(&layer);
    FloatTwin::Adapted& adapted = twin_.adapted[number];
    const QuantizedWeight& about = found_.weights.at(adapted.levels);
    const QuantizedMatrix& matrix = adapted.matrix;
    if (!adapted.thin.a.defined()) {
      adapted.thin = add_low_rank(copies_->target(), name_of(about.stored),
                                  {matrix.rows, options_.rank, matrix.columns}, DType::kFloat32,
                                  data::mix({options_.seed, number}), false);
    }
    if (layer.region->parent == nullptr) adapted.inputs.push_back(x);
    // Products read 4-bit blocks as they are packed. Others would be kept as floats.
    if (about.bits != 4) {
      const auto make = [grid = WeightGrid(found_, about), matrix,
                         dtype = weight.dtype()](const Tensor& stored) {
        return astype(matrix.from_weight(grid.values(grid.read(stored, grid.parameters()))), dtype);
      };
      weight = ops::recomputed(copy_of(about.stored), ir::type_of(weight), make);
    }
    return matmul(x, weight) + adapted.thin.of(x, options_.lora_scale);
  }

  FloatTwin& twin_;
  ir::Module& source_;
  const Quantization& found_;
  const TwinOptions& options_;
  ir::Rewriter* copies_ = nullptr;
  /// The values that change in training.
  ir::ValueSet live_;
  ir::ValueSet mastered_;
  std::unordered_map<const Node*, size_t> adapted_layers_;
  /// What live levels stand for.
  std::unordered_map<const Value*, Tensor> floats_;
  /// What layers of integers give before a quantiser's scale divides it.
  std::unordered_map<const Value*, Tensor> layer_results_;
};

}  // namespace

FloatTwin::FloatTwin(ir::Module& source, const Quantization& quantization,
                     const TwinOptions& options) {
  TwinBuilder(*this, source, quantization, options).build();
}

}  // namespace pullback::transform
