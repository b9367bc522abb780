#include "analysis/quantization.h"

#include <algorithm>

#include "analysis/dataflow.h"
#include "analysis/views.h"
#include "analysis/weight_blocks.h"
#include "graph/access.h"
#include "passes/match.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

const Value* source_of(const Value* value) { return spread_source(value).value; }

void add_once(Values& values, const Value* value) {
  if (std::ranges::count(values, value) == 0) values.push_back(value);
}

/// Whether two scales or zero points are sure to be equal. Null stands for 0.
bool are_equal(const Value* a, const Value* b) {
  if (a == b) return true;
  const auto numbers = [](const Value* value) {
    const Array array = value != nullptr ? constant_of(value) : Array::scalar(0, DType::kFloat64);
    std::vector<double> all =
        array.defined() ? ir::wrap(array).to_vector<double>() : std::vector<double>();
    if (std::ranges::adjacent_find(all, std::not_equal_to()) == all.end() && !all.empty())
      all.resize(1);
    return all;
  };
  return !numbers(a).empty() && numbers(a) == numbers(b);
}

bool is_stored_constant(const Value* value) {
  const ir::Slot* slot = value != nullptr ? ir::slot_of(value) : nullptr;
  return slot != nullptr && !slot->variable;
}

/// Whether a bias has one entry for each entry of the product of a layer's scales.
bool fits_scales(int64_t entries, const Values& scales) {
  const Array weight = constant_of(scales[1]);
  const Array input = constant_of(scales[0]);
  return input.defined() && input.size() == 1 && weight.defined() &&
         (weight.size() == 1 || weight.size() == entries);
}

/// Steps back over what Gemm and Conv put between a product or a bias and their sum.
const Value* before_factors(const Value* value) {
  value = behind_views(value);
  const passes::Match scaled = passes::Match(value).as(ops::kMultiply);
  return scaled[1].number() ? behind_views(scaled[0].value()) : value;
}

}  // namespace

Quantization::Quantization(ir::Module& module, const Values& roots) {
  for_each_nested(schedule(module.root(), roots),
                  [&](const Node& node) { nodes.push_back(&node); });
  find_sites();
  if (empty()) return;
  for (const Node* node : nodes) {
    for (const Value* input : node->inputs) readers_[input].push_back(node);
  }
  for (const Node* node : nodes) {
    if (const auto site = dequantizers.find(node->output()); site != dequantizers.end())
      tie_bias(site->second);
  }
  find_exposed(roots);
  make_grids();
}

const SharedGrid& Quantization::grid_of(const Value* scale) const {
  return grids_[grid_numbers_.at(source_of(scale))];
}

std::span<const Node* const> Quantization::readers_of(const Value* value) const {
  const auto found = readers_.find(value);
  return found == readers_.end() ? std::span<const Node* const>() : found->second;
}

std::span<const Value* const> Quantization::sources_of(const Value* levels) const {
  const auto found = flows_.find(levels);
  return found == flows_.end() ? std::span<const Value* const>() : found->second.sources;
}

void Quantization::find_sites() {
  ir::ValueSet scales;
  for (const Node* node : nodes) {
    const Value* result = node->output();
    if (std::optional<QuantizeSite> site = QuantizeSite::of(*node)) {
      const auto layer = dequantizers.find(site->input);
      site->is_fused = layer != dequantizers.end() && layer->second.divisor != nullptr &&
                       passes::Match(site->scale).equals(1);
      if (site->is_fused) site->scale = layer->second.divisor;
      flows_[result] = {{result}, {}};
      readings_.push_back({result, source_of(site->scale), source_of(site->zero)});
      const Value* floats = site->input;
      while (floats->node->is(ops::kAstype, ops::kIdentity, ops::kIdleDropout))
        floats = floats->node->inputs[0];
      QuantizedWeight weight{
          .stored = floats, .dtype = result->type.dtype, .zero = spread_source(site->zero)};
      if (is_stored_constant(floats) && is_float(floats->type.dtype) &&
          find_blocks(weight, site->input, site->scale, {})) {
        weights.emplace(result, weight);
      } else {
        quantizers.emplace(result, *site);
        scales.insert(source_of(site->scale));
      }
    } else if (std::optional<DequantizeSite> found = DequantizeSite::of(*node, scales)) {
      for (size_t side = 0; side < found->operands.size(); ++side)
        found->operands[side].is_traced = trace(*found, side);
      found->is_bias_traced = found->bias != nullptr && trace_bias(*found);
      if (found->layer != nullptr || found->operands[0].is_traced)
        dequantizers.emplace(result, *found);
    } else if (is_stored_constant(result) && is_integer(result->type.dtype)) {
      flows_[result] = {{result}, {}};
    } else if (!flows_.empty()) {
      for (const Value& output : node->outputs) follow(output);
    }
  }
}

void Quantization::follow(const Value& value) {
  const std::optional<LevelMove> move = LevelMove::of(value);
  if (!move) return;
  Flow flow;
  for (const Value* part : move->parts) {
    const auto found = flows_.find(part);
    if (found == flows_.end()) return;
    for (const Value* source : found->second.sources) add_once(flow.sources, source);
    for (const Value* padding : found->second.paddings) add_once(flow.paddings, padding);
  }
  if (move->padding != nullptr) add_once(flow.paddings, source_of(move->padding));
  flows_.emplace(&value, std::move(flow));
  moves.emplace(&value, *move);
}

std::optional<QuantizedWeight> Quantization::weight_read_by(const DequantizeSite& site,
                                                            size_t side) const {
  const LevelOperand& operand = site.operands[side];
  const Value* stored = sources_of(operand.levels)[0];
  QuantizedWeight weight{
      .stored = stored, .dtype = stored->type.dtype, .zero = spread_source(operand.zero)};
  std::optional<int64_t> channel_axis;
  if (site.layer != nullptr) channel_axis = site.layer->is(ops::kConv) ? 0 : side == 0 ? -2 : -1;
  if (!find_blocks(weight, operand.levels, operand.scale, channel_axis)) return {};
  // An op may cast a length or a count, and multiply it by a number of its own.
  if (item_size(weight.dtype) >= 4 && !is_stored_constant(weight.scale)) return {};
  return weight;
}

bool Quantization::trace(const DequantizeSite& site, size_t side) {
  const LevelOperand& operand = site.operands[side];
  const auto found = flows_.find(operand.levels);
  if (found == flows_.end()) return false;
  const Flow& flow = found->second;
  const Value* scale = source_of(operand.scale);
  const Value* zero = source_of(operand.zero);
  if (!std::ranges::all_of(flow.paddings, std::bind_front(are_equal, zero))) return false;
  if (flow.sources.size() == 1 && is_stored_constant(flow.sources[0])) {
    const std::optional<QuantizedWeight> weight = weight_read_by(site, side);
    if (!weight) return false;
    const QuantizedWeight& first = weights.try_emplace(flow.sources[0], *weight).first->second;
    if (first.shape != weight->shape || first.blocks != weight->blocks) return false;
  }
  const auto agrees = [&](const Value* source) {
    if (const auto weight = weights.find(source); weight != weights.end())
      return are_equal(weight->second.scale, scale) && are_equal(weight->second.zero.value, zero);
    const auto quantizer = quantizers.find(source);
    return quantizer != quantizers.end() && are_equal(source_of(quantizer->second.scale), scale) &&
           are_equal(source_of(quantizer->second.zero), zero);
  };
  if (!std::ranges::all_of(flow.sources, agrees)) return false;
  for (const Value* source : flow.sources) {
    readings_.push_back({source, scale, zero});
    for (const Value* padding : flow.paddings) readings_.push_back({source, scale, padding});
  }
  return true;
}

bool Quantization::trace_bias(const DequantizeSite& site) {
  const Value* stored = behind_views(site.bias);
  const Values scales{site.operands[0].scale, site.operands[1].scale};
  if (sources_of(site.bias).empty() || !is_stored_constant(stored) || !stored->type.is_static() ||
      !fits_scales(product(*stored->type.shape), scales)) {
    return false;
  }
  const Dims& shape = *stored->type.shape;
  const QuantizedWeight bias{.stored = stored,
                             .dtype = stored->type.dtype,
                             .shape = shape,
                             .blocks = Dims(shape.size(), 1),
                             .layer_scales = scales};
  return weights.try_emplace(stored, bias).first->second.layer_scales == scales;
}

/// Runtimes fuse a layer with its dequantisers, and then add the bias's levels to the sums whatever
/// its own scale says.
void Quantization::tie_bias(const DequantizeSite& site) {
  if (site.layer != nullptr) return;
  const auto found = weights.find(sources_of(site.operands[0].levels)[0]);
  if (found == weights.end() || !found->second.is_bias()) return;
  QuantizedWeight& bias = found->second;
  for (Values pending{site.result}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Node* reader : readers_of(value)) {
      if (before_factors(reader->output()) == site.result) pending.push_back(reader->output());
      if (!reader->is(ops::kAdd)) continue;
      const Node& layer = *before_factors(reader->inputs[reader->inputs[0] == value ? 1 : 0])->node;
      Values scales;
      for (size_t side = 0; side < 2 && is_layer(layer); ++side) {
        const auto operand = DequantizeSite::of(*behind_views(layer.inputs[side])->node, {});
        if (operand && operand->layer == nullptr)
          scales.push_back(source_of(operand->operands[0].scale));
      }
      if (scales.size() < 2 || !fits_scales(constant_of(bias.scale).size(), scales)) continue;
      if (bias.layer_scales.empty()) bias.layer_scales = scales;
      if (bias.layer_scales == scales) continue;
      // No one scale would suit both layers, so neither's may change.
      exposed_.insert(scales.begin(), scales.end());
      exposed_.insert(bias.layer_scales.begin(), bias.layer_scales.end());
    }
  }
}

void Quantization::find_exposed(const Values& roots) {
  exposed_.insert(roots.begin(), roots.end());
  ir::ValueSet as_floats;
  const auto expose = [&](const Value* value) { exposed_.insert(value); };
  const auto reach_operands = [&](const DequantizeSite& site) {
    for (const LevelOperand& operand : site.operands) {
      if (operand.is_traced) {
        as_floats.insert(operand.levels);
      } else {
        exposed_.insert({operand.centered, operand.scale});
      }
    }
    if (site.bias != nullptr && !site.is_bias_traced) exposed_.insert({site.bias, site.factor});
    std::ranges::for_each(site.others, expose);
  };
  for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
    const Node& node = **at;
    for (const Value& output : node.outputs) {
      if (const auto move = moves.find(&output); move != moves.end()) {
        if (as_floats.contains(&output))
          as_floats.insert(move->second.parts.begin(), move->second.parts.end());
      } else if (as_floats.contains(&output) && quantizers.contains(&output)) {
        const QuantizeSite& site = quantizers.at(&output);
        site.is_fused ? reach_operands(dequantizers.at(site.input)) : expose(site.input);
      }
      if (!exposed_.contains(&output) || reads_only_shape(node)) continue;
      if (const auto site = dequantizers.find(&output); site != dequantizers.end()) {
        reach_operands(site->second);
        if (site->second.divisor != nullptr) expose(site->second.divisor);
      } else if (node.is(ops::kIntegerKernel)) {
        expose(node.inputs[output.index]);
      } else if (node.is(ops::kArgmax) && flows_.contains(node.inputs[0])) {
        as_floats.insert(node.inputs[0]);
      } else {
        std::ranges::for_each(node.inputs, expose);
        for (const ir::Region* region : node.regions)
          std::ranges::for_each(region->results, expose);
      }
    }
  }
  std::unordered_map<const Value*, int> quantized_times;
  for (const auto& entry : weights) ++quantized_times[entry.second.stored];
  for (auto& [levels, weight] : weights)
    weight.is_exposed = exposed_.contains(weight.stored) || quantized_times[weight.stored] > 1;
}

void Quantization::make_grids() {
  // Whatever a reading joins is one grid.
  std::unordered_map<const Value*, const Value*> parents;
  const auto root_of = [&](const Value* value) {
    for (const Value* parent = nullptr;
         (parent = parents.try_emplace(value, value).first->second) != value; value = parent) {
      parents[value] = parents[parent];
    }
    return value;
  };
  for (const Reading& reading : readings_) {
    const Value* root = root_of(reading.scale);
    parents[root_of(reading.source)] = root;
  }
  std::unordered_map<const Value*, size_t> numbers;
  std::unordered_map<const Value*, const Value*> zero_owners;
  std::unordered_map<const Value*, const Value*> first_sources;
  for (const auto& [source, scale, zero] : readings_) {
    const Value* root = root_of(scale);
    if (numbers.try_emplace(root, grids_.size()).second) grids_.emplace_back();
    SharedGrid& grid = grids_[grid_numbers_[scale] = numbers[root]];
    add_once(grid.scales, scale);
    add_once(grid.zeros, zero);
    const Value* first = first_sources.try_emplace(root, source).first->second;
    const bool is_mixed = first != source && (weights.contains(first) || weights.contains(source));
    grid.owns_scale &= !is_mixed && is_stored_constant(scale) && !exposed_.contains(scale) &&
                       !exposed_.contains(source) && scale->type == grid.scales[0]->type;
    if (zero_owners.try_emplace(zero, root).first->second != root) exposed_.insert(zero);
  }
  for (const auto& [levels, bias] : weights) {
    if (!bias.is_exposed && (bias.scale == nullptr || grid_of(bias.scale).owns_scale)) continue;
    for (const Value* scale : bias.layer_scales) {
      if (grid_numbers_.contains(scale)) grids_[grid_numbers_[scale]].owns_scale = false;
    }
  }
  for (SharedGrid& grid : grids_) {
    grid.owns_zero = grid.owns_scale && std::ranges::all_of(grid.zeros, [&](const Value* zero) {
                       return is_stored_constant(zero) && !exposed_.contains(zero) &&
                              zero->type == grid.zeros[0]->type && are_equal(zero, grid.zeros[0]);
                     });
  }
}

}  // namespace pullback::analysis
