// What lies between dequantisers and a quantiser is computed on the bytes themselves.
//
// The kernels take u8 alone. A result in i8 is its u8 twin shifted back, and the next layer reads
// the twin, so the shifts remain only at the ends of a network.
#include <algorithm>
#include <cmath>

#include "backends/cpu/lowering/int8_layer.h"
#include "backends/cpu/lowering/passes.h"
#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Value;

constexpr int64_t kLevels = UINT8_MAX + 1;

Tensor shifted(const Tensor& bytes, DType dtype) {
  return bytes.dtype() == dtype ? bytes : ops::shift_int8(bytes);
}

Tensor all_levels() { return astype(arange(0, kLevels), DType::kUInt8); }

/// x itself if the table changes nothing.
Tensor looked_up(const Tensor& x, const Tensor& table) {
  const Dims entries = std::get<Array>(ir::datum_of(table)).to_ints();
  return entries == iota(kLevels) ? x : ops::lookup_int8(x, table);
}

/// The zero point of the bytes as u8, if it is a literal.
std::optional<int64_t> unsigned_zero(const Dequantizer& centered) {
  const std::optional<double> zero = centered.zero ? centered.zero.number() : 0;
  if (!zero) return std::nullopt;
  return static_cast<int64_t>(*zero) + unsigned_shift(centered.bytes->type.dtype);
}

/// The axes of the transpose that made `x`, if one did.
std::optional<Dims> turn_of(const Tensor& x) {
  const std::optional<Dims> axes = Match(ir::value_of(x)).as(ops::kTranspose)[1].ints();
  return axes ? std::optional(normalize_axes(*axes, axes->size())) : std::nullopt;
}

Tensor before_turn(const Tensor& x) { return wrap(ir::value_of(x)->node->inputs[0]); }

/// Whether transposing `x` by `axes` gives back what an earlier transpose made it from.
bool turns_back(const Tensor& x, const std::optional<Dims>& axes) {
  const std::optional<Dims> earlier = turn_of(x);
  if (!earlier || !axes) return false;
  Dims order = normalize_axes(*axes, axes->size());
  for (int64_t& axis : order) axis = (*earlier)[axis];
  return order == iota(order.size());
}

class QuantizedLowering {
 public:
  explicit QuantizedLowering(const Uses& uses) : uses_(&uses) {}

  std::optional<Tensors> operator()(ir::Rewriter& copies, const Node& node, const Tensors&) {
    if (node.fixed || node.outputs.size() != 1) return std::nullopt;
    copies_ = &copies;
    const Match result = node.output();
    if (const Tensor levels = levels_of(result); levels.defined()) {
      twins_[result.value()] = levels;
      return Tensors{shifted(levels, result->type.dtype)};
    }
    if (const Tensor means = averaged(result); means.defined()) return Tensors{means};
    // A plain product of integers has a kernel of its own, which takes a zero point for each row.
    const std::optional<Int8Layer> layer = Int8Layer::of(result);
    if (!layer || !is_float(result->type.dtype)) return std::nullopt;
    return Tensors{layer->build(copies, as_unsigned(layer->input()))};
  }

 private:
  /// Bytes that are an elementwise function of other bytes.
  struct Tabulated {
    Match source;
    Tensor table;  ///< For each level of the source.
  };

  [[nodiscard]] Tensor as_unsigned(Match bytes) const {
    const auto twin = twins_.find(bytes.value());
    return twin != twins_.end() ? twin->second : shifted((*copies_)[bytes.value()], DType::kUInt8);
  }

  /// A value as u8, if it is bytes that there is a better way to compute.
  Tensor levels_of(Match bytes) {
    if (!is_byte(bytes->type.dtype)) return {};
    if (Tensor levels = max_pooled(bytes); levels.defined()) return levels;
    if (Tensor levels = moved_twins(bytes); levels.defined()) return levels;
    if (Tensor levels = taken(bytes); levels.defined()) return levels;
    if (const std::optional<IntegerQuantizer> quantizer = IntegerQuantizer::of(bytes)) {
      const auto layer = Int8Layer::before(*quantizer, *uses_);
      return layer ? layer->build(*copies_, as_unsigned(layer->input())) : combined(*quantizer);
    }
    const std::optional<Quantizer> quantizer = Quantizer::of(bytes);
    if (!quantizer) return dynamically_quantized(bytes);
    if (const auto layer = Int8Layer::before(bytes, *quantizer, *uses_))
      return layer->build(*copies_, as_unsigned(layer->input()));
    if (Tensor levels = tabulated(bytes); levels.defined()) return levels;
    if (Tensor levels = combined(*quantizer); levels.defined()) return levels;
    if (Tensor levels = moved(quantizer->input, *quantizer); levels.defined()) return levels;
    // A cast makes 0 of NaN, also where a clamp leaves that level out.
    const ops::Levels& range = quantizer->levels;
    if (range.low != 0 || range.high != UINT8_MAX) return {};
    return ops::quantize_int8(
        (*copies_)[quantizer->input.value()], scalar(quantizer->scale, DType::kFloat32),
        scalar(range.zero, DType::kFloat32), unsigned_shift(bytes->type.dtype));
  }

  [[nodiscard]] Tensor dynamically_quantized(Match bytes) const {
    const std::optional<DynamicQuantizer> found = DynamicQuantizer::of(bytes);
    if (!found) return {};
    ir::Rewriter& copies = *copies_;
    return ops::quantize_int8(copies[found->input.value()], copies[found->scale.value()],
                              copies[found->zero.value()], 0);
  }

  /// What `max_pool` makes of integers.
  [[nodiscard]] Tensor max_pooled(Match bytes) const {
    const Match bounded = bytes.as(ops::kAstype)[0].as(ops::kMaximum);
    const Match pool = bounded[0].as(ops::kMaxPool);
    const Match source = pool[0].as(ops::kAstype)[0];
    const DType dtype = bytes->type.dtype;
    if (!source || source->type.dtype != dtype || pool->type.dtype != DType::kFloat32 ||
        std::trunc(bounded[1].number().value_or(NAN)) != ops::finite_range(dtype).first ||
        !bounded[1]->type.shape->empty()) {
      return {};
    }
    return ops::max_pool_int8(as_unsigned(source), pool->node->attributes);
  }

  /// What a node that only moves bytes makes of their twins.
  [[nodiscard]] Tensor moved_twins(Match bytes) const {
    const Node& node = *bytes->node;
    if (!node.is(ops::kConcatenate, ops::kSlice, ops::kPad) &&
        !node.op->has(ir::kRearranges | ir::kReshapes)) {
      return {};
    }
    const size_t count = node.is(ops::kConcatenate) ? node.inputs.size()
                         : node.is(ops::kPad)       ? 2
                                                    : 1;
    const auto has_twin = [&](const Value* part) { return twins_.contains(part); };
    if (std::ranges::none_of(std::span(node.inputs).first(count), has_twin)) return {};
    Tensors inputs = (*copies_)[node.inputs];
    for (size_t i = 0; i < count; ++i) inputs[i] = as_unsigned(node.inputs[i]);
    if (node.is(ops::kTranspose) && turns_back(inputs[0], bytes[1].ints()))
      return before_turn(inputs[0]);
    return (*node.op)(inputs, node.attributes);
  }

  /// A frozen table of bytes, with an entry for each level of other bytes.
  [[nodiscard]] Tensor taken(Match bytes) const {
    const Match table = bytes.as(ops::kTake)[0];
    if (!table || !table->node->fixed || table->type.shape != Dims{kLevels}) return {};
    const std::optional<Dequantizer> index = Dequantizer::of(bytes[1]);
    if (!index || unsigned_zero(*index) != 0) return {};
    Tensor entries;
    {
      const ir::Scope frozen(copies_->target().root());
      entries = shifted((*copies_)[table.value()], DType::kUInt8);
    }
    return ops::lookup_int8(as_unsigned(index->bytes), entries);
  }

  /// The sum, the difference or the product of bytes in fixed point.
  [[nodiscard]] Tensor combined(const IntegerQuantizer& quantizer) const {
    const Match result = quantizer.scaled.input.as(ops::kAdd, ops::kSubtract, ops::kMultiply);
    if (!result) return {};
    std::vector<ScaledIntegers> factors;
    std::array<Match, 2> operands{result[0], result[1]};
    std::array<std::optional<double>, 2> gains{1, 1};
    for (size_t i = 0; i < 2 && !result.as(ops::kMultiply); ++i) {
      const std::optional<ScaledIntegers> term = ScaledIntegers::of(result[i]);
      if (!term || !term->input.as(ops::kMultiply)) return {};
      factors.push_back(*term);
      operands[i] = term->input[0];
      gains[i] = term->input[1].number();
    }
    factors.push_back(quantizer.scaled);
    const std::optional<Dequantizer> a = Dequantizer::of(operands[0]);
    const std::optional<Dequantizer> b = Dequantizer::of(operands[1]);
    const auto is_single = [](const ScaledIntegers& factor) { return factor.is_per_channel({}); };
    if (!a || !b || !unsigned_zero(*a) || !unsigned_zero(*b) || !gains[0] || gains[0] != gains[1] ||
        !std::ranges::all_of(factors, is_single)) {
      return {};
    }
    using enum ops::Combination::Kind;
    const ops::Combination how{result.as(ops::kAdd)        ? kSum
                               : result.as(ops::kSubtract) ? kDifference
                                                           : kProduct,
                               *unsigned_zero(*a), *unsigned_zero(*b),
                               static_cast<int64_t>(*gains[0])};
    const ops::Requantization levels = quantizer.build(*copies_, factors);
    const Tensor left = as_unsigned(a->bytes);
    const Tensor right = as_unsigned(b->bytes);
    // Between two layers, the transposes then cancel out.
    const std::optional<Dims> turn = turn_of(left);
    if (!turn || turn != turn_of(right)) return ops::combine_int8(left, right, how, levels);
    return transpose(ops::combine_int8(before_turn(left), before_turn(right), how, levels),
                     turn->to_vector());
  }

  /// The mean of a dequantised image over its spatial axes.
  [[nodiscard]] Tensor averaged(Match mean) const {
    const std::optional<Dims> axes = mean.as(ops::kMean)[1].ints();
    const auto source = axes ? LiteralDequantizer::of(mean[0]) : std::nullopt;
    if (!axes || !source) return {};
    const size_t rank = source->bytes->type.shape->size();
    if (rank < 3 || normalize_axes(*axes, rank) != iota(rank).sub(2)) return {};
    const Tensor means = ops::global_average_pool_int8(as_unsigned(source->bytes),
                                                       static_cast<int64_t>(source->zero)) *
                         source->scale;
    return mean->node->attributes.flag("keepdims") ? means : squeeze(means, axes->to_vector());
  }

  /// The sum or the product of two dequantised values.
  [[nodiscard]] Tensor combined(const Quantizer& quantizer) const {
    // With larger factors, subtracting the zero points last would cost precision.
    constexpr double kLargestFactor = 256;
    const Match result = quantizer.input.as(ops::kAdd, ops::kMultiply);
    if (!result) return {};
    const std::optional<LiteralDequantizer> a = LiteralDequantizer::of(result[0]);
    const std::optional<LiteralDequantizer> b = LiteralDequantizer::of(result[1]);
    if (!a || !b) return {};
    const double a_scale = static_cast<double>(a->scale) / quantizer.scale;
    const double b_scale = static_cast<double>(b->scale) / quantizer.scale;
    if (result.as(ops::kMultiply)) {
      // Past that factor, every product but 0 saturates.
      return ops::multiply_int8(as_unsigned(a->bytes), a->zero, as_unsigned(b->bytes), b->zero,
                                std::min(a_scale * b->scale, kLargestFactor), quantizer.levels);
    }
    if (std::max(a_scale, b_scale) > kLargestFactor) return {};
    return ops::add_int8(as_unsigned(a->bytes), a_scale, as_unsigned(b->bytes), b_scale,
                         -(a->zero * a_scale + b->zero * b_scale), quantizer.levels);
  }

  /// The levels of a value that only moves dequantised elements, or chooses the largest.
  [[nodiscard]] Tensor moved(Match value, const Quantizer& quantizer, int depth = 0) const {
    constexpr int kDeepest = 4;
    if (const std::optional<LiteralDequantizer> source = LiteralDequantizer::of(value)) {
      std::vector<std::uint8_t> table(kLevels);
      for (int64_t i = 0; i < kLevels; ++i)
        table[i] = quantizer.level_of((static_cast<float>(i) - source->zero) * source->scale);
      return looked_up(as_unsigned(source->bytes), Tensor::from(table));
    }
    const Node& node = *value->node;
    // A window of nothing but padding gives the level 0.
    const bool pools = node.is(ops::kMaxPool) && quantizer.levels.low == 0;
    if (depth == kDeepest || node.outputs.size() != 1 ||
        !(pools || node.is(ops::kConcatenate, ops::kSlice) ||
          node.op->has(ir::kRearranges | ir::kReshapes))) {
      return {};
    }
    Tensors inputs = (*copies_)[node.inputs];
    for (size_t i = 0; i < (node.is(ops::kConcatenate) ? inputs.size() : 1); ++i) {
      inputs[i] = moved(value[i], quantizer, depth + 1);
      if (!inputs[i].defined()) return {};
    }
    return pools ? ops::max_pool_int8(inputs[0], node.attributes)
                 : (*node.op)(inputs, node.attributes);
  }

  Tensor tabulated(Match bytes) {
    constexpr int kMostNodes = 64;
    Match source;
    int budget = kMostNodes;
    const Tensor table = evaluate(*bytes->node, source, budget);
    if (!table.defined() || !source || !source->type.shape ||
        source->type.shape->size() != bytes->type.shape->size()) {
      return {};
    }
    tables_[bytes.value()] = {source, table};
    return looked_up(as_unsigned(source), shifted(table, DType::kUInt8));
  }

  /// What a node gives for each level of `source`, if it reads no other bytes and only literal
  /// numbers besides. The first bytes that it meets become the source.
  Tensor evaluate(const Node& node, Match& source, int& budget) const {
    if (!node.op->has(ir::kElementwise) || may_fail(node) || --budget < 0) return {};
    Tensors inputs;
    for (const Match input : node.inputs) {
      if (input.number()) {
        inputs.push_back(ir::wrap(Datum(literal_of(input.value())->reshaped({}))));
      } else if (is_byte(input->type.dtype)) {
        const auto known = tables_.find(input.value());
        const Tabulated bytes = known != tables_.end()
                                    ? known->second
                                    : Tabulated{input, shifted(all_levels(), input->type.dtype)};
        if (source && !source.same(bytes.source)) return {};
        source = bytes.source;
        inputs.push_back(bytes.table);
      } else {
        inputs.push_back(evaluate(*input->node, source, budget));
        if (!inputs.back().defined()) return {};
      }
    }
    return (*node.op)(inputs, node.attributes);
  }

  const Uses* uses_;
  ir::Rewriter* copies_ = nullptr;
  std::unordered_map<const Value*, Tensor> twins_;
  std::unordered_map<const Value*, Tabulated> tables_;
};

bool widens_bytes(const Node& node) {
  return !node.fixed && node.is(ops::kAstype) && is_byte(node.inputs[0]->type.dtype);
}

}  // namespace

Program lower_quantized(const Program& program) {
  if (!any_node(program, [](const Node& node) { return widens_bytes(node); })) return program;
  const Uses uses(program->root());
  return rewrite(program, QuantizedLowering(uses));
}

}  // namespace pullback::passes
