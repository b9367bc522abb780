#include "analysis/quantized_ops.h"

#include <algorithm>

#include "analysis/views.h"
#include "graph/builder.h"
#include "passes/match.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;
using passes::Match;

Match without_identities(Match value) {
  while (value.as(ops::kIdentity)) value = value[0];
  return value;
}

Match without_float_casts(Match value) {
  while (value.as(ops::kIdentity, ops::kAstype) && is_float(value[0]->type.dtype)) value = value[0];
  return value;
}

/// How many consecutive positions share each of these indices; 0 if they are not made so.
int64_t block_of(Match indices) {
  const std::optional<double> block = indices.as(ops::kFloorDivide)[1].number();
  return block && *block >= 1 && *block <= INT32_MAX ? static_cast<int64_t>(*block) : 0;
}

std::optional<LevelOperand> level_operand(Match centered) {
  Match wide = without_identities(centered);
  // A convolution takes its integers as floats.
  if (wide.as(ops::kAstype)[0].as(ops::kSubtract, ops::kAstype) &&
      wide[0]->type.dtype == DType::kInt32) {
    wide = wide[0];
  }
  const Match difference = wide.as(ops::kSubtract);
  const Match levels = without_identities(difference ? wide[0] : wide).as(ops::kAstype)[0];
  if (!levels || !is_integer(levels->type.dtype)) return {};
  // Only the biases of layers with 16-bit activations are so wide.
  if (item_size(levels->type.dtype) > 4 && ir::slot_of(levels.value()) == nullptr) return {};
  return LevelOperand{centered.value(), levels.value(), difference[1].value()};
}

/// Lists the terms of a product of scales.
void add_terms(DequantizeSite& site, const Value* factor, const ir::ValueSet& scales, int depth) {
  constexpr int kDeepest = 3;
  const Value* source = spread_source(factor).value;
  const Node& node = *source->node;
  const bool divides =
      node.is(ops::kDivide) && depth == 0 && node.origin == site.result->node->origin;
  if (depth == kDeepest || scales.contains(source) || !(divides || node.is(ops::kMultiply))) {
    site.others.push_back(source);
    return;
  }
  add_terms(site, node.inputs[0], scales, depth + 1);
  if (divides) {
    site.divisor = node.inputs[1];
  } else {
    add_terms(site, node.inputs[1], scales, depth + 1);
  }
}

std::optional<DequantizeSite> integer_layer(const Value* result, Match floats, const Value* factor,
                                            const ir::ValueSet& scales) {
  DequantizeSite site{.result = result, .operands = {}, .factor = factor};
  Match sums = without_identities(without_identities(floats).as(ops::kAstype)[0]);
  if (!sums || sums->type.dtype != DType::kInt32) return {};
  if (sums.as(ops::kAdd)) {
    site.bias = sums[1].value();
    sums = without_identities(sums[0]);
  }
  const Match layer = sums.as(ops::kMatmul) ? sums : sums.as(ops::kAsQuantized)[0].as(ops::kConv);
  if (!layer) return {};
  site.layer = layer->node;
  add_terms(site, factor, scales, 0);
  if (site.others.size() < 2) return {};
  // A file that multiplies the scales with a node of its own may have the weight's first.
  if (scales.contains(site.others[1]) && !scales.contains(site.others[0]))
    std::swap(site.others[0], site.others[1]);
  for (const size_t side : {0, 1}) {
    const std::optional<LevelOperand> operand = level_operand(layer[side]);
    if (!operand) return {};
    site.operands.push_back(*operand);
    site.operands.back().scale = site.others[side];
  }
  site.others.erase(site.others.begin(), site.others.begin() + 2);
  return site;
}

}  // namespace

SpreadSource packed_source(const Value* value) {
  const Match shifted = Match(value).as(ops::kReshape)[0].as(ops::kBitwiseAnd)[0];
  const Match bytes = shifted.as(ops::kRightShift)[0].as(ops::kExpandDims)[0];
  const Array* shifts = bytes ? ir::literal_of(shifted[1].value()) : nullptr;
  if (shifts == nullptr || shifts->size() == 0 || bytes->type.dtype != DType::kUInt8) return {};
  const int64_t bits = 8 / shifts->size();
  Dims lowest_first = iota(shifts->size());
  for (int64_t& shift : lowest_first) shift *= bits;
  if (shifts->to_ints() != lowest_first || bits * shifts->size() != 8) return {};
  return {bytes.value(), bits};
}

SpreadSource spread_source(const Value* value) {
  SpreadSource found{value};
  while (found.value != nullptr) {
    const Node& node = *found.value->node;
    if (const SpreadSource packed = packed_source(found.value); packed.value != nullptr) {
      found.value = packed.value;
      found.bits = packed.bits;
      continue;
    }
    if (node.is(ops::kTake)) {
      found.is_looked_up = true;
      found.block = std::max(found.block, block_of(node.inputs[1]));
    } else if (!is_view(node) && !node.is(ops::kBroadcastTo, ops::kSlice, ops::kChecked)) {
      break;
    }
    found.value = node.inputs[0];
  }
  return found;
}

Array constant_of(const Value* value) {
  if (const Array* literal = ir::literal_of(value)) return *literal;
  const ir::Slot* slot = ir::slot_of(value);
  return slot != nullptr && !slot->variable ? value->node->region->module->read(*slot) : Array();
}

std::optional<QuantizeSite> QuantizeSite::of(const Node& node) {
  const Match shifted =
      Match(node.output()).as(ops::kAsQuantized)[0].as(ops::kClip)[0].as(ops::kAdd);
  const Match ratio = without_float_casts(shifted[0].as(ops::kQuantize)[0]).as(ops::kDivide);
  if (!ratio) return {};
  return QuantizeSite{node.output(), ratio[0].value(), ratio[1].value(), shifted[1].value()};
}

std::optional<DequantizeSite> DequantizeSite::of(const Node& node, const ir::ValueSet& scales) {
  const Value* result = node.output();
  if (!node.is(ops::kMultiply) || !is_float(result->type.dtype)) return {};
  for (const size_t side : {0, 1}) {
    const Value* other = node.inputs[1 - side];
    if (auto layer = integer_layer(result, node.inputs[side], other, scales)) return layer;
    std::optional<LevelOperand> operand = level_operand(node.inputs[side]);
    // Masks and positions are cast and multiplied too, but by separate nodes, and never as int8.
    if (!operand || (operand->centered->node->origin != node.origin &&
                     operand->levels->type.dtype != DType::kInt8)) {
      continue;
    }
    operand->scale = other;
    return DequantizeSite{result, {*operand}};
  }
  return {};
}

std::optional<LevelMove> LevelMove::of(const Value& value) {
  const Node& node = *value.node;
  const Match result = &value;
  const auto conversion_of = [](Match part) {
    return part ? std::optional(LevelMove{{part.value()}, true}) : std::nullopt;
  };
  if (const Value* bytes = packed_source(&value).value) return conversion_of(bytes);
  if (node.is(ops::kAllowsInt8, ops::kIntegerKernel)) return conversion_of(result[value.index]);
  // Pools and interpolations take levels as floats, and bring their result back into range.
  if (node.is(ops::kAsQuantized))
    return conversion_of(result[0].as(ops::kMaximum)[0].as(ops::kMaxPool));
  if (node.is(ops::kAstype)) {
    return conversion_of(
        is_float(value.type.dtype) ? result[0] : result[0].as(ops::kClip)[0].as(ops::kRound)[0]);
  }
  if (node.is(ops::kIf)) {
    return LevelMove{
        {node.regions[0]->results[value.index], node.regions[1]->results[value.index]}};
  }
  if (node.is(ops::kConcatenate)) return LevelMove{node.inputs};
  if (node.is(ops::kPad)) return LevelMove{{node.inputs[0]}, false, node.inputs[1]};
  if (node.op->has(ir::kMovesData | ir::kRearranges) || node.is(ops::kMaxPool, ops::kBlend))
    return LevelMove{{node.inputs[0]}};
  return {};
}

}  // namespace pullback::analysis
