#include "formats/tflite/quantized/grids.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/common/importer.h"
#include "formats/common/new_head.h"
#include "formats/tflite/quantized/operator_kinds.h"
#include "formats/tflite/tensors.h"
#include "graph/builder.h"
#include "ops/rules.h"

namespace pullback::tflite {
namespace {

constexpr std::string_view kScaleKey = "scale:";
constexpr std::string_view kZeroKey = "zero_point:";

std::string key_for(std::string_view part, TensorId id) { return std::string(part) + slot_key(id); }

/// Whether all that a layer adds to its sums can follow a change of its scales.
bool has_stored_operands(const SubgraphDef& subgraph, const OperatorDef& layer) {
  const size_t bias = layer.name == "TRANSPOSE_CONV" ? 3 : 2;
  return std::ranges::all_of(std::array{size_t{1}, bias}, [&](size_t i) {
    if (i >= layer.inputs.size() || layer.inputs[i] == kNoTensor) return true;
    const TensorDef& tensor = subgraph.tensors[static_cast<size_t>(layer.inputs[i])];
    return tensor.is_constant() &&
           (has_levels(tensor) || is_float(tensor.dtype().value_or(DType::kBool)));
  });
}

void check_grid(const TensorDef& tensor) {
  if (tensor.quantization.unknown)
    throw formats::Unsupported(fmt::format("the custom quantisation of \"{}\"", tensor.name));
  for (const float scale : tensor.quantization.scales) {
    // A channel of zeros may have the scale 0.
    if (!std::isfinite(scale) || scale < 0 || (scale == 0 && !tensor.is_constant()))
      fail("the tensor \"{}\" has the scale {}", tensor.name, scale);
  }
  const auto [low, high] = ops::finite_range(*tensor.dtype());
  for (const int64_t zero : tensor.quantization.zero_points) {
    if (static_cast<double>(zero) < low || static_cast<double>(zero) > high) {
      fail("the tensor \"{}\" of {} has the zero point {}", tensor.name, type_name(tensor.type),
           zero);
    }
  }
}

}  // namespace

Tensor QuantizedTensor::centered() const {
  const Tensor wide = astype(values, DType::kInt32);
  return zero.defined() ? wide - astype(zero, DType::kInt32) : wide;
}

bool has_levels(const TensorDef& tensor) {
  return tensor.is_quantized() && is_integer(tensor.dtype().value_or(DType::kBool));
}

bool have_one_grid(const TensorDef& a, const TensorDef& b) {
  return a.type == b.type && a.quantization.scales.size() == 1 &&
         a.quantization.scales == b.quantization.scales &&
         a.quantization.zero_points == b.quantization.zero_points;
}

GridOwners::GridOwners(const SubgraphDef& subgraph)
    : owners_(subgraph.tensors.size()), fixed_(subgraph.tensors.size()) {
  std::iota(owners_.begin(), owners_.end(), 0);
  const auto tensor = [&](int index) -> const TensorDef& {
    return subgraph.tensors[static_cast<size_t>(index)];
  };
  std::vector<int> fixed = subgraph.inputs;
  const auto fix = [&](const std::vector<int>& more) {
    fixed.insert(fixed.end(), more.begin(), more.end());
  };
  // An app may know an output's scale by heart, but not that of a head which tuning has added.
  if (std::ranges::count(subgraph.tensors, formats::NewHead::kWeightKey, &TensorDef::name) == 0)
    fix(subgraph.outputs);
  for (const OperatorDef& op : subgraph.operators) {
    std::vector<int> all = op.inputs;
    all.insert(all.end(), op.outputs.begin(), op.outputs.end());
    std::erase_if(all, [&](int index) { return index == kNoTensor || !has_levels(tensor(index)); });
    const GridRule rule = grid_rule(op.name);
    const auto is_like_last = [&](int index) {
      return have_one_grid(tensor(index), tensor(all.back()));
    };
    if ((rule == GridRule::kShared || rule == GridRule::kMoves) &&
        std::ranges::all_of(all, is_like_last)) {
      for (const int index : all)
        owners_[static_cast<size_t>(root_of(index))] = root_of(all.back());
    } else if (rule == GridRule::kFixedOutput) {
      fix(op.outputs);
    } else if (rule != GridRule::kFree &&
               (rule != GridRule::kLayer || !has_stored_operands(subgraph, op))) {
      fix(all);
    }
  }
  for (int& owner : owners_) owner = root_of(owner);
  for (const int index : fixed) {
    if (index != kNoTensor) fixed_[static_cast<size_t>(owner_of(index))] = true;
  }
}

int GridOwners::root_of(int tensor) {
  for (; owner_of(tensor) != tensor; tensor = owner_of(tensor))
    owners_[static_cast<size_t>(tensor)] = owner_of(owner_of(tensor));
  return tensor;
}

QuantizedTensor Grids::of(TensorId id, const Tensor& values) {
  if (!has_levels(model_.tensor(id))) return {values};
  const GridOwners& owners =
      owners_.try_emplace(id.subgraph, model_.subgraphs[id.subgraph]).first->second;
  const TensorId owner{id.subgraph, owners.owner_of(id.index)};
  if (!made_.contains(owner)) {
    const ir::Scope top(module_.root(), ir::Scope::kWithoutControl);
    made_[owner] = model_.tensor(owner).quantization.blocks
                       ? make_blocks(owner)
                       : make(owner, owners.is_fixed(id.index));
  }
  return {values, made_[owner].scale, made_[owner].zero};
}

QuantizedTensor Grids::make(TensorId id, bool is_fixed) const {
  const TensorDef& tensor = model_.tensor(id);
  check_grid(tensor);
  const TensorQuantization& grid = tensor.quantization;
  Dims shape;
  if (grid.scales.size() > 1) {
    shape = Dims(tensor.shape.size() - static_cast<size_t>(grid.axis), 1);
    shape[0] = std::ssize(grid.scales);
  }
  // Only a stored scale shows that wide integers are a bias. It changes with its layer's alone.
  const bool is_bias = tensor.is_constant() && item_size(*tensor.dtype()) >= 4;
  const auto add = [&](const Array& numbers, std::string_view part) {
    return is_fixed && !is_bias ? ir::literal(module_, numbers)
                                : ir::stored(module_, numbers, key_for(part, id));
  };
  QuantizedTensor made{{}, add(Array::from(grid.scales.data(), DType::kFloat32, shape), kScaleKey)};
  if (!tensor.is_constant() || std::ranges::count(grid.zero_points, 0) != product(shape)) {
    const Array zeros = Array::from(grid.zero_points.data(), DType::kInt64, shape);
    made.zero = add(clone(zeros, *tensor.dtype()), kZeroKey);
  }
  return made;
}

QuantizedTensor Grids::make_blocks(TensorId id) const {
  const TensorDef& tensor = model_.tensor(id);
  const TensorQuantization::Blocks& blocks = *tensor.quantization.blocks;
  if (tensor.shape.empty() || blocks.size < 1)
    fail("the tensor \"{}\" cannot have blocks of {}", tensor.name, blocks.size);
  const Dims counts = join(tensor.shape.sub(0, tensor.shape.size() - 1),
                           {divide_up(tensor.shape.back(), blocks.size)});
  const auto spread = [&](int index) {
    const size_t count = model_.subgraphs[id.subgraph].tensors.size();
    const TensorId part{id.subgraph, index};
    if (index < 0 || std::cmp_greater_equal(index, count) || !model_.tensor(part).is_constant() ||
        product(model_.tensor(part).shape) != product(counts)) {
      fail("the tensor \"{}\" lacks a constant with an entry for each block", tensor.name);
    }
    const Tensor positions = ir::literal(module_, ir::array_of(arange(0, tensor.shape.back())));
    return take(reshape(stored_constant(module_, model_, part), counts.to_vector()),
                floor_divide(positions, blocks.size), -1);
  };
  return {{},
          astype(spread(blocks.scales), DType::kFloat32),
          blocks.zero_points != kNoTensor ? spread(blocks.zero_points) : Tensor()};
}

std::vector<GridChange> changed_grids(const Model& model, const formats::Weights& changed) {
  std::vector<GridChange> changes;
  for (size_t subgraph = 0; subgraph < model.subgraphs.size(); ++subgraph) {
    const GridOwners owners(model.subgraphs[subgraph]);
    for (int index = 0; index < std::ssize(model.subgraphs[subgraph].tensors); ++index) {
      const TensorId id{subgraph, index};
      if (!has_levels(model.tensor(id))) continue;
      const auto scale = changed.find(key_for(kScaleKey, {subgraph, owners.owner_of(index)}));
      const auto zero = changed.find(key_for(kZeroKey, {subgraph, owners.owner_of(index)}));
      if (scale == changed.end() && zero == changed.end()) continue;
      const TensorQuantization& old = model.tensor(id).quantization;
      changes.push_back(
          {id, scale != changed.end() ? ir::wrap(scale->second).to_vector<float>() : old.scales,
           zero != changed.end() ? zero->second.to_ints().to_vector() : old.zero_points});
    }
  }
  return changes;
}

}  // namespace pullback::tflite
